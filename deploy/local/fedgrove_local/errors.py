"""Why the stack cannot start."""


class StackError(Exception):
    """Raised with one line that names the cause and the remedy."""
