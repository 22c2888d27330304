"""What a distributor or an aggregator hands back."""

from typing import Any, NamedTuple

from fedgrove.recon.model import Weights


class StageOutput(NamedTuple):
    #: What the stage will be given next round. It is saved with the rest of the run's state.
    state: Weights
    result: Weights
    #: Reported in the round's metrics.
    measurements: dict[str, Any]
