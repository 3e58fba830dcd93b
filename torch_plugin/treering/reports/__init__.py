"""The report: its schema, and reading and writing its files. Imports no PyTorch."""
