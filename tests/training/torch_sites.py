"""Drives several sites' PyTorch models through a round. Import it after torch is known to exist."""

import torch
from torch import nn

from fedgrove.torch import exchange
from tests.support.federation import in_parallel


def filled(module, value):
    for tensor in module.state_dict().values():
        tensor.copy_(torch.full(tensor.shape, value))
    return module


def convolution(value):
    return filled(nn.Sequential(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3)), value)


def together(clients, models, weightings=(1, 1), **options):
    def send(client, model, weighting):
        return exchange(client, model, weighting, timeout=60, **options)

    return in_parallel(send, clients, models, weightings[: len(clients)])


def distinct(state):
    """Return the one value that each tensor is filled with."""
    state = state.state_dict() if isinstance(state, nn.Module) else state
    return {name: tensor.cpu().float().unique().item() for name, tensor in state.items()}
