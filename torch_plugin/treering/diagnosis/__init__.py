"""Counts generations, judges growth, and finds who holds it."""
