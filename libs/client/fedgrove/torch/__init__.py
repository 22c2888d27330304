"""Takes a PyTorch module or `state_dict` through a round. It needs the `torch` extra."""

from fedgrove.extras import require

require("fedgrove.torch", "torch")

from fedgrove.torch.calls import exchange, resume  # noqa: E402
from fedgrove.torch.choices import Choice  # noqa: E402

__all__ = ["Choice", "exchange", "resume"]
