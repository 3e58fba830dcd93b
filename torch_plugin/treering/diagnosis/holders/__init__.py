"""Finds the variables that keep blocks alive."""
