"""Decides when to collect, judge and speak, and assembles the report."""
