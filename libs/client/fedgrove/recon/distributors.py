"""How the globals reach the clients of a simulation."""

from abc import ABC, abstractmethod

from fedgrove.recon.model import Weights
from fedgrove.recon.stages import StageOutput


class DistributionProcess(ABC):
    """Subclass it to study, say, a quantised download. Clients start from what it returns."""

    def initialize(self) -> Weights:
        return {}

    @abstractmethod
    def next(self, state: Weights, weights: Weights) -> StageOutput:
        """Return the globals as every client receives them, changing no argument."""


class _Broadcast(DistributionProcess):
    def next(self, state: Weights, weights: Weights) -> StageOutput:
        return StageOutput(state, weights, {})


def build_broadcast_process() -> DistributionProcess:
    """Return the distributor that sends the globals as they are."""
    return _Broadcast()


def is_broadcast(distributor: DistributionProcess) -> bool:
    return isinstance(distributor, _Broadcast)
