"""Reads memory figures from the running job."""
