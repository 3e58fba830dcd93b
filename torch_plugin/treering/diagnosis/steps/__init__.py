"""Finds the steps of the user's loop."""
