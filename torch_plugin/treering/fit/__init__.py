"""`treering fit`: runs a script on simulated GPUs, to learn what fits. Imports no PyTorch."""
