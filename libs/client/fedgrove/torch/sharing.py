"""Divides a model into what is federated and what stays, and refuses a division that is a slip."""

from torch import Tensor

from fedgrove.errors import InvalidInput
from fedgrove.patterns import listed
from fedgrove.peft_names import SAVED_MODULE
from fedgrove.torch import norms
from fedgrove.torch.choices import Choice, Chosen, chosen
from fedgrove.torch.classes import is_distributed
from fedgrove.torch.inventory import Entry, Inventory


class Sharing:
    """Tied tensors count once, under their first name, and stay or leave together."""

    def __init__(self, model: Inventory, only: Choice | None, keep_local: Choice | None) -> None:
        self.model = model
        self._only = Chosen(set(model.entries)) if only is None else chosen("only", only, model)
        self._kept = Chosen() if keep_local is None else chosen("keep_local", keep_local, model)
        if keep_local is not None and not self._kept.names:
            raise InvalidInput(
                "`keep_local` matches no tensor, so it would keep nothing at the site; correct "
                "it, or leave it out if that is meant."
            )
        #: Each field's names in the model, and the same for the tensors that stay.
        self.shared: dict[str, list[str]] = {}
        self.unshared: dict[str, list[str]] = {}
        #: The tensors that stay because `keep_local` says so.
        self.kept: set[str] = set()
        for tie in model.ties.values():
            if not self._kept.names.isdisjoint(tie):
                self.kept.add(tie[0])
            stays = tie[0] in self.kept or self._only.names.isdisjoint(tie)
            (self.unshared if stays else self.shared)[tie[0]] = tie
            if not stays:  # peft cannot load an adapter that lacks one of its saved modules.
                self.shared |= {name: [name] for name in tie[1:] if SAVED_MODULE in name}
        self._require_sendable()
        if self._only.functions:
            self._require_a_sound_function()
            norms.require_all_kept(model, self.unshared.keys() - self.kept, self.shared)
        if self._kept.guessed:
            norms.require_all_kept(model, self._kept.guessed, self.shared)
        for function in (*self._only.functions, *self._kept.functions):
            norms.require_not_by_name(
                model, function, self.shared, function in self._kept.functions
            )
        self._require_all_that_is_trained()

    def tensors(self, names: dict[str, list[str]]) -> dict[str, Tensor]:
        return {name: self.model.entries[name].value for name in names}

    def buffers(self, more: Choice) -> list[str]:
        marked, entries = chosen("buffers", more, self.model).names, self.model.entries
        return [
            name
            for name, tie in self.shared.items()
            if any(each in marked or entries[each].is_buffer for each in tie)
        ]

    def frozen(self) -> dict[str, Tensor]:
        """Return the parameters that are neither shared nor trained, such as LoRA's base model."""
        return {
            name: entry.value
            for name, entry in self._staying()
            if not (entry.is_buffer or entry.is_trained or name in self.kept)
        }

    def local(self) -> dict[str, list[str]]:
        """Return the tensors that stay and that training may change, which a restart would lose."""
        return {
            name: self.unshared[name]
            for name, entry in self._staying()
            # A layer that is kept may be frozen now, and trained at other times.
            if entry.is_trained
            or name in self.kept
            or (entry.is_buffer and entry.value.is_floating_point())
        }

    def trained_locally(self) -> list[str]:
        """Return those of `local` that surely change. A frozen layer's statistics may not."""
        return [
            name
            for name, entry in self._staying()
            if (entry.source and name in self.kept)
            or (entry.is_trained and not _is_of_a_frozen_layer(entry))
        ]

    def presumed_constant(self) -> dict[str, Tensor]:
        """Return the buffers that a pattern or "trainable" left out, and that nobody has named."""
        if not (self._only.patterns or self._only.has_trainable):
            return {}
        return {
            name: entry.value
            for name, entry in self._staying()
            if entry.is_buffer and name not in self.kept
            if entry.value.is_floating_point() and not is_distributed(entry.value)
        }

    def _staying(self) -> list[tuple[str, Entry]]:
        return [(name, self.model.entries[name]) for name in self.unshared]

    def _require_sendable(self) -> None:
        for name, entry in self.model.entries.items():
            if entry.fault and name in self._only.names and name not in self._kept.names:
                raise InvalidInput(f"{name!r} {entry.fault}, or leave it out with `only`.")
        if not self.shared:
            raise InvalidInput(
                "There is nothing to send; share at least one of the model's tensors."
            )

    def _require_a_sound_function(self) -> None:
        names = self._only.names
        if len(names) == len(self.model.entries):
            raise InvalidInput(
                "The function in `only` excludes nothing, so every tensor would leave the site: "
                f"{listed(self.model.entries)}. To keep layers by type, pass "
                f"`keep_local={norms.types_of(self.model)}`. To share everything, leave `only` "
                'out, or pass `only="trainable"`.'
            )
        for tie in self.shared.values():
            if kept := [name for name in tie if name not in names]:
                raise InvalidInput(
                    f"`only` keeps {kept[0]!r} at the site, but it is tied to "
                    f"{next(name for name in tie if name in names)!r}; choose both or neither."
                )

    def _require_all_that_is_trained(self) -> None:
        left_out = [
            name
            for name, entry in self._staying()
            if entry.is_trained and not entry.is_buffer and name not in self.kept
        ]
        if self._only.patterns or self._only.has_trainable:
            choice = listed(self._only.patterns or ["trainable"])
        elif self._only.functions:
            # A function may well mean to keep layers, but beside an adapter a head is overlooked.
            choice, has_adapter = "a function", any("lora" in name.lower() for name in self.shared)
            left_out = [name for name in left_out if has_adapter or SAVED_MODULE in name]
        else:
            return
        if left_out:
            raise InvalidInput(
                f"`only` has {choice}, which leaves tensors unshared that are being trained: "
                f'{listed(left_out)}. To share them, pass the module with `only="trainable"`. If '
                "each site is to train its own, name them in `keep_local`."
            )


def _is_of_a_frozen_layer(entry: Entry) -> bool:
    layer = entry.source.layer if entry.source else None
    return layer is not None and {each.requires_grad for each in layer.parameters()} == {False}
