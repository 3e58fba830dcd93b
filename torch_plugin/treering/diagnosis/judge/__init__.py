"""Pure functions from facts to findings. Imports no PyTorch."""
