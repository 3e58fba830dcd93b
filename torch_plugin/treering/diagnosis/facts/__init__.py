"""The plain data that collecting produces and judging reads. Imports no PyTorch."""
