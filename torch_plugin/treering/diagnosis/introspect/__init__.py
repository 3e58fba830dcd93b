"""Reads the job's objects and source without running its code."""
