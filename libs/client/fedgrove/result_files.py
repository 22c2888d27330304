"""Writes a result in the format that its file's name says."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

lazy from safetensors import SafetensorError
lazy from safetensors.numpy import save_file

from fedgrove import archives, peft_names
from fedgrove.errors import FedgroveError, InvalidInput
from fedgrove.extras import require
from fedgrove_schema.layout import Array
from fedgrove_system.atomic_files import replacing

#: Downloads a result, and returns what its argument makes of the bytes.
type Fetch = Callable[[Callable[[Iterable[bytes]], Any]], Any]


def check_name(path: Path) -> None:
    """Raise unless a result can be saved under this name, with what is installed."""
    if path.name.lower().endswith(".safetensors"):
        require("A .safetensors file", "safetensors")
    elif not path.name.lower().endswith(".npz"):
        raise InvalidInput(
            f"A result cannot be saved as {path.name!r}; end the name in .npz or .safetensors."
        )


def save(path: Path, fetch: Fetch) -> None:
    check_name(path)
    if path.name.lower().endswith(".npz"):
        fetch(partial(archives.save_verified, path=path))
    else:
        _save_tensors(path, fetch(archives.read_arrays))


def _save_tensors(path: Path, arrays: dict[str, Array]) -> None:
    _require_tensors(arrays)
    if path.name.lower() == peft_names.FILE_NAME:
        arrays = {new: arrays[old] for new, old in peft_names.saved_names(arrays).items()}
    with replacing(path) as file:
        # The library puts a file of its own in the draft's place, which other users cannot read.
        file.close()
        draft = Path(file.name)
        mode = draft.stat().st_mode
        try:
            save_file(arrays, draft, metadata={"format": "pt"})
        except SafetensorError as error:
            raise FedgroveError(f"{path} could not be written: {error}.") from None
        draft.chmod(mode)


def _require_tensors(arrays: dict[str, Array]) -> None:
    for name, array in arrays.items():
        if name == "__metadata__":
            fault = "has a name that safetensors reserves"
        elif array.dtype.kind in "SU":
            fault = "is text, which safetensors cannot hold"
        elif array.dtype == "complex128":
            fault = "is complex128, which safetensors cannot hold"
        else:
            continue
        raise InvalidInput(f"The field {name!r} {fault}; save this result as .npz.")
