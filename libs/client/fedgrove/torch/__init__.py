"""Takes a PyTorch module or `state_dict` through a round. It needs the `torch` extra."""

from fedgrove.extras import importing

with importing("torch", "fedgrove.torch"):
    from fedgrove.torch.calls import exchange, resume
    from fedgrove.torch.choices import Choice

__all__ = ["Choice", "exchange", "resume"]
