"""Turns a missing optional library into an error that says how to install it."""

from collections.abc import Iterator
from contextlib import contextmanager

from fedgrove.errors import MissingExtra


@contextmanager
def importing(library: str, purpose: str, *, extra: str | None = None) -> Iterator[None]:
    """Guard the import of a library. Left out, `extra` is the one that is named after it."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != library:
            raise
        raise MissingExtra(
            f"{purpose} needs {library}: pip install 'fedgrove[{extra or library}]'.", name=library
        ) from None
