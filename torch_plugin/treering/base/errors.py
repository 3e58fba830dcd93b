"""The errors that treering raises on purpose. The command line prints them without a traceback."""


class TreeringError(RuntimeError):
    """Something the user can put right. The message names the cause and the remedy."""


class SettingError(TreeringError, ValueError):
    """A setting has an unknown name or an unusable value."""
