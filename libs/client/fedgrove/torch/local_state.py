"""Looks after the tensors that stay at a site: across a restart, and against slips."""

import pickle
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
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


@dataclass
class History:
    """What the earlier calls with one module have said and seen."""

    leaf_id: str | None
    file: Path | None = None
    kept: set[str] = field(default_factory=set)
    digests: dict[str, str] = field(default_factory=dict)
    #: The module has been in a round, so its local tensors are newer than any file.
    has_exchanged: bool = False

    def require_consistent(self, sharing: Sharing) -> None:
        if leaving := [name for name in sharing.shared if name in self.kept]:
            raise InvalidInput(
                f"`resume` kept {listed(leaving)} local, and this call would send them; give "
                "`exchange` the same `only` and `keep_local`."
            )
        digests = buffer_digests(sharing)
        if changed := [name for name, now in digests.items() if self.digests.get(name, now) != now]:
            raise InvalidInput(
                f"Training changes buffers that `only` leaves unshared: {listed(changed)}. The "
                "run's model would not be this site's. Add them to `only`, or name them in "
                "`keep_local` if each site is to have its own."
            )
        self.digests = digests


_histories: WeakKeyDictionary[nn.Module, History] = WeakKeyDictionary()


def history(module: nn.Module | None, client: Client | None) -> History:
    leaf_id = str(client.leaf_id) if client else None
    if module is None:
        return History(leaf_id)
    if module not in _histories or _histories[module].leaf_id != leaf_id:
        _histories[module] = History(leaf_id)
    return _histories[module]


def buffer_digests(sharing: Sharing) -> dict[str, str]:
    return {name: tensors.digest({name: t}) for name, t in sharing.presumed_constant().items()}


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
