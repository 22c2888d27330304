"""Looks after the tensors that stay at a site: across a restart, and against slips."""

import pickle
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from fedgrove.client import Client
from fedgrove.config import StrPath
from fedgrove.errors import InvalidInput, LocalStateWarning
from fedgrove.patterns import listed
from fedgrove.torch import tensors
from fedgrove.torch.sharing import Sharing
from fedgrove_schema.layout import Array
from fedgrove_system.atomic_files import replacing

_ALIKE = (
    "give `exchange` the same `only` and `keep_local`. If layers are frozen or unfrozen on the "
    'way, name all that are ever trained in place of "trainable".'
)


@dataclass
class History:
    """What the earlier calls with one module have said and seen."""

    leaf_id: str | None
    file: Path | None = None
    kept: set[str] = field(default_factory=set)
    shared: set[str] = field(default_factory=set)
    digests: dict[tuple[str, torch.dtype], str] = field(default_factory=dict)
    #: The module has been in a round, so its local tensors are newer than any file.
    has_exchanged: bool = False

    def require_consistent(self, sharing: Sharing) -> None:
        if leaving := [name for name in sharing.shared if name in self.kept]:
            raise InvalidInput(
                f"`resume` kept {listed(leaving)} local, and this call would send them; {_ALIKE}"
            )
        if staying := [name for name in sharing.unshared if name in self.shared]:
            raise InvalidInput(
                f"`resume` took {listed(staying)} to be shared, and this call would not send them; "
                f"{_ALIKE}"
            )
        digests = buffer_digests(sharing)
        if changed := [key[0] for key, now in digests.items() if self.digests.get(key, now) != now]:
            raise InvalidInput(
                f"Training changes buffers that `only` leaves unshared: {listed(changed)}. The "
                "run's model would not be this site's. Add them to `only`, or name them in "
                "`keep_local` if each site is to have its own."
            )
        self.digests = digests


#: By module and, for what `resume` was told last, by client.
_histories: WeakKeyDictionary[nn.Module | Client, History] = WeakKeyDictionary()


def history(module: nn.Module | None, client: Client | None) -> History:
    """A copy of the module that was resumed, or its `state_dict`, is bound by the same choice."""
    leaf_id = str(client.leaf_id) if client else None
    if module is not None and module in _histories and _histories[module].leaf_id == leaf_id:
        return _histories[module]
    resumed = _histories.get(client) if client else None
    found = replace(resumed or History(leaf_id), digests={}, has_exchanged=False)
    if module is not None:
        _histories[module] = found
    return found


def note_resumed(
    found: History, client: Client | None, sharing: Sharing, file: Path | None
) -> None:
    found.file, found.kept, found.shared = file, set(sharing.unshared), set(sharing.shared)
    found.digests = buffer_digests(sharing)
    if client:
        _histories[client] = found


def buffer_digests(sharing: Sharing) -> dict[tuple[str, torch.dtype], str]:
    """A buffer's digest goes by its dtype too, because a trainer may cast the model."""
    buffers = sharing.presumed_constant().items()
    return {(name, each.dtype): tensors.digest({name: each}) for name, each in buffers}


def as_path(file: StrPath) -> Path:
    path = Path(file).absolute()
    if path.suffix.lower() not in (".pt", ".pth"):
        raise InvalidInput(f"`local_file` is written by torch.save; end {path.name!r} in .pt.")
    return path


def save(path: Path, client: Client, local: Mapping[str, Tensor]) -> None:
    # A clone drops the rest of a view's storage, which torch.save would write too.
    state = {name: tensor.clone() for name, tensor in local.items()}
    content = {"leaf_id": str(client.leaf_id), "run_number": client.run_number, "state": state}
    with replacing(path, private=True) as file:
        torch.save(content, file)


def read(path: Path, client: Client) -> dict[str, Array]:
    """Return the tensors that this leaf saved in the run of its last result, if it did."""
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except FileNotFoundError:
        return {}
    except RuntimeError, EOFError, LookupError, ValueError, pickle.UnpicklingError:
        content = None
    if not isinstance(content, dict) or content.keys() != {"leaf_id", "run_number", "state"}:
        raise InvalidInput(
            f"{path} is damaged, or `exchange` did not write it; give `local_file` another name."
        )
    if content["leaf_id"] != str(client.leaf_id):
        raise InvalidInput(
            f"{path} holds another leaf's layers; give each leaf its own `local_file`."
        )
    if not client.last_result or content["run_number"] != client.last_result.run_number:
        return {}
    return {name: tensors.as_array(name, tensor) for name, tensor in content["state"].items()}


def warn_lost(names: list[str], round_number: int, path: Path | None) -> None:
    remedy = (
        f"{path} holds none from this run, which is as expected if the site has only now joined."
        if path
        else "Pass `local_file=` to have them saved and restored, or `restored=True` if the "
        "program has loaded them itself."
    )
    warnings.warn(
        f"The shared tensors resume from round {round_number}, but those that are trained only at "
        f"this site restart from their initial values: {listed(names)}. {remedy}",
        LocalStateWarning,
        skip_file_prefixes=(str(Path(__file__).parent),),
    )
