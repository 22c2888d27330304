"""Turns a missing optional library into an error that says how to install it."""

from importlib.util import find_spec

from fedgrove.errors import MissingExtra


def require(purpose: str, extra: str, *libraries: str) -> None:
    """Check for the libraries of an extra. Left out, they are the one that it is named after."""
    for library in libraries or [extra]:
        if not find_spec(library):
            raise MissingExtra(
                f"{purpose} needs {library}: pip install 'fedgrove[{extra}]'.", name=library
            )
