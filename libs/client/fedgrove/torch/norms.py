"""Catches FedBN by name, which misses the likes of a ResNet's `bn1` and `downsample.1`."""

from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase

from fedgrove.errors import InvalidInput
from fedgrove.patterns import listed
from fedgrove.torch.inventory import Inventory


def types_of(model: Inventory) -> str:
    """Return what `keep_local` needs to keep the model's normalisation layers, as code."""
    layers = [each for each in model.layers if isinstance(each, _NormBase | nn.GroupNorm)]
    names = sorted({f"nn.{_torch_class(each).__name__}" for each in layers}) or ["nn.BatchNorm2d"]
    return names[0] if len(names) == 1 else f"({', '.join(names)})"


def require_all_kept(model: Inventory, staying: Collection[str], shared: Collection[str]) -> None:
    """Raise if several layers of a kind stay while their neighbours leave, and others leave too."""
    kinds = _kinds(model)
    stays: dict[str, bool] = {}
    for name in model.entries:
        if (path := name.rpartition(".")[0]) not in stays or _is_mean(name):
            stays[path] = name in staying
    singled_out, pending, previous_stays = Counter[str](), list[str](), False
    for path, is_staying in stays.items():
        if path in kinds:
            pending += [kinds[path]] * (is_staying and not previous_stays)
        else:
            singled_out.update([] if is_staying else pending)
            pending, previous_stays = [], is_staying
    singled_out.update(pending)
    # A site may keep only the statistics, so a layer leaves if they do.
    statistics = {name.rpartition(".")[0]: name for name in model.entries if _is_mean(name)}
    missed = [
        name
        for path, kind in kinds.items()
        if singled_out[kind] > 1 and (name := statistics.get(path, f"{path}.weight")) in shared
    ]
    if missed:
        raise _missed(model, missed)


def require_not_by_name(
    model: Inventory, function: Callable[[str, Tensor], bool], shared: Collection[str], keeps: bool
) -> None:
    """Raise if a function would keep a BatchNorm layer that leaves, were that called "norm"."""
    missed = []
    for name in filter(_is_mean, shared):
        tensor = model.entries[name].value
        parent = name.rpartition(".")[0].rpartition(".")[0]
        with suppress(Exception):  # The function need not know what to make of other names.
            as_norm, as_other = (
                bool(function(f"{parent}.{word}.running_mean".lstrip("."), tensor))
                for word in ("norm", "other")
            )
            missed += [name] * (as_norm == keeps != as_other)
    if missed:
        raise _missed(model, missed)


def _kinds(model: Inventory) -> dict[str, str]:
    """Return the kind of each normalisation layer, by its path."""
    kinds = {}
    for name, entry in model.entries.items():
        layer = entry.source.layer if entry.source else None
        if isinstance(layer, _BatchNorm) or (layer is None and _is_mean(name)):
            kinds[name.rpartition(".")[0]] = "batch"
        elif isinstance(layer, _NormBase | nn.GroupNorm):
            kinds[name.rpartition(".")[0]] = _torch_class(layer).__name__
    return kinds


def _is_mean(name: str) -> bool:
    return name.endswith("running_mean")


def _torch_class(layer: nn.Module) -> type:
    return next(each for each in type(layer).__mro__ if each.__module__.startswith("torch.nn"))


def _missed(model: Inventory, names: list[str]) -> InvalidInput:
    return InvalidInput(
        "Normalisation layers are kept at the site by their names, but some have other names, and "
        f"would leave it: {listed(names)}. To keep all, pass the module and their types, as in "
        f"`keep_local={types_of(model)}`. To keep only some, give `keep_local` those layers or "
        "their exact names."
    )
