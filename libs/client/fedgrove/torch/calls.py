"""The two calls that a site's program makes: `resume` once, and `exchange` in every round."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from torch import nn

from fedgrove import precision
from fedgrove.archives import named_arrays
from fedgrove.client import Client
from fedgrove.config import StrPath
from fedgrove.errors import InvalidInput
from fedgrove.torch import loading, local_state, tensors
from fedgrove.torch.choices import Choice
from fedgrove.torch.classes import is_distributed
from fedgrove.torch.inventory import Inventory
from fedgrove.torch.ranks import Ranks
from fedgrove.torch.sharing import Sharing
from fedgrove.torch.wrappers import Wrapping
from fedgrove_schema.layout import Array

_SAME_MODEL = "use the same model, and the same `only` and `keep_local`, at every site"


def exchange[Model: nn.Module | Mapping[str, Any]](
    client: Client | None,
    model: Model,
    weighting: float,
    *,
    only: Choice | None = None,
    keep_local: Choice | None = None,
    buffers: Choice = (),
    local_file: StrPath | None = None,
    group: Any = None,
    timeout: float | None = None,
    label: object = None,
) -> Model:
    """Upload a model, wait for the round, and load its result.

    A module is loaded in place, so its optimizer stays valid. For a `state_dict`, a new one is
    returned. Every tensor keeps its dtype and its device.

    Args:
        client: The leaf's connection. With a `group`, only its first rank needs one.
        model: A module, or its `state_dict`.
        weighting: This leaf's share in the mean, usually its number of examples.
        only: The tensors to federate, such as "trainable". The others never leave the site, and
            stay as they are.
        keep_local: The tensors that each site has for itself, such as `nn.BatchNorm2d`, whatever
            `only` says.
        buffers: More tensors that the server must average and never step. A module's own buffers,
            and the running statistics in a `state_dict`, are marked already.
        local_file: Where the tensors that are trained but not shared are saved, before the upload.
            Left out, the file that `resume` was given for this module.
        group: The process group of a site that trains in several processes, all of which call.
        timeout: Seconds to wait. Left out, the wait ends when the upload expires.
        label: What the upload is for. Uploads with different labels are never combined.
    """
    ranks = Ranks(client, group)
    with _inventory(model, group) as inventory:
        sharing = Sharing(inventory, only, keep_local)
        marked = sharing.buffers(buffers)
        history = local_state.history(inventory.module, ranks.client)
        path = history.file if local_file is None else local_state.as_path(local_file)
        # Every rank reads each tensor, because gathering a sharded one takes all of them.
        arrays = {}
        for name, tensor in sharing.tensors(sharing.shared).items():
            array = tensors.as_array(name, tensor, ranks.client)
            if ranks.is_first:
                arrays[name] = array
        staying = sharing.tensors(sharing.local()) if path else {}
        local = {name: tensors.whole(tensor) for name, tensor in staying.items()}

        def send(client: Client) -> dict[str, Array]:
            history.require_consistent(sharing)
            if path:
                if path != history.file:  # This raises for a file that is not ours.
                    local_state.read(path, client)
                local_state.save(path, client, local)
            result: dict[str, Array] = client.exchange(
                arrays, weighting, timeout=timeout, buffers=marked, label=label
            )
            return result

        result = ranks.arrays_from_first(send)
        history.has_exchanged = True
        _accept(sharing, result, ranks.client)
        if inventory.module is None:
            state: Any = loading.new_state_dict(inventory, sharing.shared, result)
            return state  # type: ignore[no-any-return]
        loading.load(inventory.module, inventory, sharing.shared, result)
        return model


def resume(
    client: Client | None,
    module: nn.Module,
    *,
    only: Choice | None = None,
    keep_local: Choice | None = None,
    local_file: StrPath | None = None,
    restored: bool = False,
    group: Any = None,
    wait: bool = False,
    timeout: float | None = None,
    compare: bool = True,
) -> int:
    """Load the run's latest result and return its round, or 0 if there is none yet.

    The result lacks the layers that are trained only at this site. They are loaded from
    `local_file`, where every later `exchange` of this module saves them. Without them a
    `LocalStateWarning` is issued, unless `restored` says that the program has loaded them itself.

    Raises `InvalidInput` if another site began the run from another model, or has other frozen
    parameters outside `only`. Pass `compare=False` where that is intended.

    `only`, `keep_local` and `group` are as they are for `exchange`, and `wait` and `timeout` as
    they are for `Client.latest`.
    """
    if not isinstance(module, nn.Module):
        raise InvalidInput(f"`resume` loads into a module, not a {type(module).__name__}.")
    ranks = Ranks(client, group)
    path = None if local_file is None else local_state.as_path(local_file)
    with _inventory(module, group) as inventory:
        assert inventory.module is not None
        sharing = Sharing(inventory, only, keep_local)
        history = local_state.history(inventory.module, ranks.client)
        result = ranks.arrays_from_first(lambda client: _latest(client, wait, timeout))
        done = ranks.from_first(lambda c: c.last_result.round if result and c.last_result else 0)
        if compare:
            start = None if done else tensors.digest(sharing.tensors(sharing.shared))
            frozen = tensors.digest(sharing.frozen())
            ranks.from_first(lambda client: _compare(client, start, frozen))
        # The file is read in a new run too, so that one that is not ours is never overwritten.
        saved = ranks.arrays_from_first(lambda c: local_state.read(path, c)) if path else {}
        if done:
            has_its_own = restored or history.has_exchanged
            local = sharing.local() if saved and not has_its_own else {}
            if local:
                remedy = f"{path} is of another model, so give `local_file` another name"
                loading.check(inventory, local, saved, remedy)
            _accept(sharing, result, ranks.client)
            if not (local or has_its_own) and (lost := sharing.trained_locally()):
                local_state.warn_lost(lost, done, path)
            loading.load(inventory.module, inventory, sharing.shared | local, saved | result)
        local_state.note_resumed(history, ranks.client, sharing, path)
        return done


@contextmanager
def _inventory(model: object, group: Any) -> Iterator[Inventory]:
    """Yield what the model holds without its wrappers, which stay out until the block ends."""
    if isinstance(model, nn.Module):
        wrapping = Wrapping(model)
        _require_group(group, wrapping.spans_processes)
        wrapped = wrapping.wrapped_state()
        with wrapping.removed():
            yield _checked(Inventory(wrapping.root, wrapped), group)
    elif isinstance(model, Mapping):
        yield _checked(Inventory(model, {}), group)
    else:
        raise InvalidInput(f"Give a module or its state_dict, not a {type(model).__name__}.")


def _checked(inventory: Inventory, group: Any) -> Inventory:
    values = inventory.state.values()
    _require_group(group, any(is_distributed(v) and v.device_mesh.size() > 1 for v in values))
    return inventory


def _require_group(group: Any, spans_processes: bool) -> None:
    if spans_processes and group is None:
        raise InvalidInput(
            "This model is trained by several processes, and the other ranks would train on "
            "without the result; make this call on every rank, with a process group as `group=`."
        )


def _compare(client: Client, start: str | None, frozen: str) -> None:
    try:
        client.compare_start(model=start, frozen=frozen)
    except InvalidInput as difference:
        raise InvalidInput(
            f"{difference} If the sites are meant to differ, as in dtype, pass `compare=False`."
        ) from None


def _latest(client: Client, wait: bool, timeout: float | None) -> dict[str, Array]:
    latest = client.latest(wait=wait, timeout=timeout)
    return {} if latest is None else named_arrays(latest)


def _accept(sharing: Sharing, result: dict[str, Array], client: Client | None) -> None:
    """Check that the model can take a result, and keep what its dtypes will round."""
    loading.check(sharing.model, sharing.shared, result, _SAME_MODEL)
    if client:
        own = sharing.tensors(sharing.shared)
        precision.remember(client, {n: result[n] for n, t in own.items() if tensors.is_widened(t)})
