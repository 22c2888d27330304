"""What each service does to the fields of a lane."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import assert_never

from fedgrove_aggregation.operations.catalog import (
    AVERAGE,
    MEDIAN,
    OPERATIONS,
    Operation,
    trimmed_mean,
)
from fedgrove_aggregation.operations.tallies import TALLY
from fedgrove_aggregation.optimizers import build_optimizer
from fedgrove_aggregation.steps import MetaStep, OptimizerStep, ServerStep
from fedgrove_schema import services
from fedgrove_schema.layout import fixed_operation


@dataclass(frozen=True)
class Method:
    #: Returns a field's operation from its name, or None if it has not been assigned one.
    operation_for: Callable[[str], Operation | None]
    step: ServerStep | None = None
    #: The fields that an operator has assigned, all of which must arrive.
    assigned: frozenset[str] = frozenset()
    #: Whether an operator chooses each field's operation.
    assignable: bool = False
    #: Whether a round in which too few sites count repeats the model instead of being refused.
    skips_idle_rounds: bool = False


_NAMEABLE = OPERATIONS | {TALLY.name: TALLY}
#: The method for uploads whose fields name their own operations, as those of `describe` do.
FIXED = Method(lambda name: _NAMEABLE.get(fixed_operation(name) or ""))


def method_for(service: services.Service) -> Method:
    match service:
        case services.Average():
            return _everywhere(AVERAGE)
        case services.Median():
            return _everywhere(MEDIAN)
        case services.TrimmedMean():
            return _everywhere(trimmed_mean(service.trimmed))
        case services.Maml():
            return Method(lambda _: AVERAGE, MetaStep(service.meta_learning_rate))
        case services.FedOpt():
            step = OptimizerStep(build_optimizer(service.server_optimizer))
            return Method(lambda _: AVERAGE, step, skips_idle_rounds=True)
        case services.PerField(field_primitives=chosen):
            return Method(
                lambda name: OPERATIONS.get(chosen.get(name, "")) or FIXED.operation_for(name),
                assigned=frozenset(chosen),
                assignable=True,
            )
    assert_never(service)


def _everywhere(operation: Operation) -> Method:
    return Method(lambda _: operation)
