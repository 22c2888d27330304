"""Writes a file whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from fedgrove_system.fsync import flush_folder


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[BinaryIO]:
    """Yield a draft, which takes the path's place if the block succeeds.

    A private file holds secrets that cannot be had again: only its owner can read it, and it is
    on the disk when the block ends.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with open(draft, "xb", opener=partial(os.open, mode=0o600 if private else 0o666)) as file:
            yield file
            if private:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        # The error should name the user's path, and not the draft.
        if error.filename == str(draft):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        draft.unlink(missing_ok=True)
    if private:
        flush_folder(path.parent)
