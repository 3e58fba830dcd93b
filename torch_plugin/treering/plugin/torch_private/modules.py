"""The dictionaries in which a torch.nn.Module keeps its members."""

CHILDREN, PARAMETERS, BUFFERS = MEMBERS = ("_modules", "_parameters", "_buffers")
HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def holds_hooks(name: str) -> bool:
    """Also true of the global ones, and of a tensor's."""
    return name.startswith(("_forward_", "_backward_", "_global_")) and name.endswith("hooks")
