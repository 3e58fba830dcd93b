"""Turns reports into text and HTML. Nothing here judges, and nothing imports PyTorch."""
