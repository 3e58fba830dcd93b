"""The only place that uses PyTorch's private names, as csrc/base/torch_versions.h is for C++."""
