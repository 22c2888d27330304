"""Model shapes and no-op training shared by the round benchmarks (numpy only).

Every harness runs the same job. Client ``i`` receives the global model, adds
``client_offset(i)`` to every value and reports ``client_weight(i)`` samples.
A correct FedAvg therefore moves every value by a known amount each round, and
``max_error`` measures how far a final model is from that.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, ...]
Layer = NDArray[np.float32]

#: Largest ``max_error`` that float32 rounding explains in a benchmark-length run.
TOLERANCE = 2e-4


def _resnet18() -> list[Shape]:
    """Trainable tensors of ResNet-18: 62 layers, 11,689,512 values."""

    def conv_norm(out: int, into: int, kernel: int) -> list[Shape]:
        return [(out, into, kernel, kernel), (out,), (out,)]

    shapes = conv_norm(64, 3, 7)
    previous = 64
    for width in (64, 64, 128, 128, 256, 256, 512, 512):
        shapes += conv_norm(width, previous, 3) + conv_norm(width, width, 3)
        if width != previous:
            shapes += conv_norm(width, previous, 1)
        previous = width
    return [*shapes, (1000, 512), (1000,)]


def _bert() -> list[Shape]:
    """Trainable tensors of BERT-base: 199 layers, 109,482,240 values."""
    hidden, inner = 768, 3072

    def dense(out: int, into: int) -> list[Shape]:
        return [(out, into), (out,)]

    norm: list[Shape] = [(hidden,), (hidden,)]
    embeddings: list[Shape] = [(30522, hidden), (512, hidden), (2, hidden)]
    attention = dense(hidden, hidden) * 4 + norm
    feed_forward = dense(inner, hidden) + dense(hidden, inner) + norm
    return embeddings + norm + (attention + feed_forward) * 12 + dense(hidden, hidden)


_SHAPES: dict[str, Callable[[], list[Shape]]] = {
    "tiny": lambda: [(50, 50)] * 10,  # 100 KB
    "resnet18": _resnet18,  # 46.8 MB
    "bert": _bert,  # 437.9 MB
    "crowd": lambda: [(250, 100)] * 10,  # 1 MB
    "confetti": lambda: [(250,)] * 10_000,  # 10 MB
}

WORKLOADS = tuple(_SHAPES)
DEFAULT_CLIENTS = {"tiny": 10, "resnet18": 8, "bert": 4, "crowd": 100, "confetti": 4}


def layer_shapes(workload: str) -> list[Shape]:
    """Return the shape of each layer of the workload's model, in order."""
    return _SHAPES[workload]()


def initial_layers(workload: str) -> Iterator[Layer]:
    """Yield the starting model: the same standard-normal values on every call."""
    rng = np.random.default_rng(0)
    for shape in layer_shapes(workload):
        yield rng.standard_normal(shape, dtype=np.float32)


def client_offset(index: int) -> float:
    """Return the constant that a client adds to every value in place of training."""
    return 0.01 * (index + 1)


def client_weight(index: int) -> int:
    """Return a client's sample count; unequal, so an unweighted mean is caught."""
    return 100 * (index + 1)


def max_error(workload: str, final: Iterable[Layer], clients: int, rounds: int) -> float:
    """Return the largest distance of ``final`` from exact FedAvg (NaN if any is NaN)."""
    step = np.average(
        [client_offset(i) for i in range(clients)],
        weights=[client_weight(i) for i in range(clients)],
    )
    errors = []
    for start, end in zip(initial_layers(workload), final, strict=True):
        if start.shape != end.shape:
            raise ValueError(f"expected a layer of shape {start.shape}, got {end.shape}")
        errors.append(np.abs(start.astype(np.float64) + rounds * step - end).max())
    return float(np.max(errors))
