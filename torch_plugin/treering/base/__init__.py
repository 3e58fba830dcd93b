"""What every other part needs: settings, errors, units, the C library. Imports no PyTorch."""
