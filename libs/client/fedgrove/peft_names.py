"""Renames the tensors of a peft model's `state_dict` as peft does when it saves an adapter.

peft needs the model for that, and an operator has only the result, so this goes by the names.
"""

import re
from collections.abc import Collection

from fedgrove.errors import InvalidInput
from fedgrove.patterns import listed

FILE_NAME = "adapter_model.safetensors"
#: In the name of a layer that peft trains whole beside an adapter, such as a classifier's head.
SAVED_MODULE = ".modules_to_save."

#: How the parameters begin, of the methods whose saved form differs only in its names.
_METHODS = "lora|ia3|hada|lokr|oft|boft|hra|fourierft|ln_tuning|trainable_tokens"
_OWN = re.compile(rf"(?:^|\.)(?:{_METHODS})_\w+(?:\.(?!weight$|bias$)(?P<adapter>[^.]+))?")
_SAVED = re.compile(r"\.modules_to_save\.(?P<adapter>[^.]+)")
_PROMPT = re.compile(r"prompt_encoder\.(?P<adapter>[^.]+)\.embedding\.weight")
_ROOT = re.compile(r"(?:^|\.)(?=base_model\.model\.)")
_OTHER_WAY = (
    "download it under another name, load that into the model with `load_state_dict(..., "
    "strict=False)`, and call the model's `save_pretrained`"
)


def saved_names(names: Collection[str]) -> dict[str, str]:
    """Map each name in peft's file to the result's. One that is in peft's form already stays."""
    prompts = [name for name in names if name.startswith("prompt_e")]
    if prompts:
        if len(prompts) > 1 or not (prompts == ["prompt_embeddings"] or _PROMPT.match(prompts[0])):
            raise InvalidInput(f"peft computes what it saves of this prompt encoder; {_OTHER_WAY}.")
        inside = {name: "prompt_embeddings" if name in prompts else name for name in names}
    elif any(map(_OWN.search, names)):
        inside = _from_the_peft_model(names)
    else:
        raise InvalidInput(
            f"{FILE_NAME} is for a peft adapter, and this result ({listed(names, 2)}) holds none "
            f"of a known kind; {_OTHER_WAY}."
        )
    adapters: set[str] = set()
    saved = {_without_adapter(name, adapters): original for original, name in inside.items()}
    if len(adapters) > 1 or len(saved) < len(names):
        raise InvalidInput(
            f"{FILE_NAME} holds one adapter, and this result has several "
            f"({listed(sorted(adapters))}); {_OTHER_WAY}."
        )
    seconds = (name for name in saved if name.endswith(".lora_B.weight"))
    if lone := [name for name in seconds if name.replace(".lora_B.", ".lora_A.") not in saved]:
        raise InvalidInput(
            f"The sites shared {listed(lone, 2)} without lora_A, which peft would draw anew; "
            f"{_OTHER_WAY}."
        )
    return saved


def _from_the_peft_model(names: Collection[str]) -> dict[str, str]:
    """Return the names as a `PeftModel` has them, which the sites' module may have held."""
    plain = {name: f".{name}".replace("._orig_mod.", ".")[1:] for name in names}
    found = next(filter(None, map(_ROOT.search, plain.values())), None)
    if found is None:  # The adapter was put into the model itself, as by `add_adapter`.
        return {original: f"base_model.model.{name}" for original, name in plain.items()}
    holder = found.string[: found.end()]
    if outside := [name for name in plain.values() if not name.startswith(f"{holder}base_model.")]:
        raise InvalidInput(
            f"This result also has tensors outside the peft model, which {FILE_NAME} cannot hold: "
            f"{listed(outside)}; download it under another name, and load that into the model."
        )
    return {original: name.removeprefix(holder) for original, name in plain.items()}


def _without_adapter(name: str, adapters: set[str]) -> str:
    """Remove the adapter's name, and add it to `adapters`."""
    if found := _SAVED.search(name):
        start = found.start()
    elif (found := _OWN.search(name)) and found["adapter"]:
        start = found.start("adapter") - 1
    else:
        return name
    adapters.add(found["adapter"])
    shorter = name[:start] + name[found.end() :]
    return re.sub(r"(?<=\.lora_magnitude_vector)\.weight$", "", shorter)  # As DoRA is saved.
