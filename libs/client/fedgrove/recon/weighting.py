"""How much a client's update counts."""

import enum
import math
from collections.abc import Callable
from typing import SupportsFloat

from fedgrove.recon.metrics import Unfinalized


class ClientWeighting(enum.Enum):
    #: The query examples that the client processed, repeats included.
    NUM_EXAMPLES = "num_examples"
    #: 1, even for a client that has no query example and so no change to report.
    UNIFORM = "uniform"


type Weighting = ClientWeighting | Callable[[Unfinalized], SupportsFloat]


def check_weighting(weighting: Weighting | None) -> Weighting:
    if weighting is None:
        return ClientWeighting.NUM_EXAMPLES
    if not isinstance(weighting, ClientWeighting) and not callable(weighting):
        raise TypeError(
            f"client_weighting must be a ClientWeighting or a callable, found {weighting!r}"
        )
    return weighting


def weigh(weighting: Weighting, metrics: Unfinalized) -> float:
    if isinstance(weighting, ClientWeighting):
        return 1.0 if weighting is ClientWeighting.UNIFORM else float(metrics["num_examples"])
    weight = float(weighting(metrics))
    if not 0 <= weight < math.inf:
        raise ValueError(f"client_weighting must return a finite weight, 0 or more, found {weight}")
    return weight
