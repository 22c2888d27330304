"""TensorFlow Federated's names for the optimizers that Fedgrove's aggregator runs."""

from typing import Any

from pydantic import BaseModel, ValidationError

from fedgrove_aggregation.optimizers import Adagrad, Adam, Optimizer, Sgd, Yogi
from fedgrove_schema.model import explain


def build_sgdm(
    learning_rate: float = 0.01, momentum: float | None = None, nesterov: bool | None = None
) -> Sgd:
    return _build(Sgd, learning_rate=learning_rate, momentum=momentum, nesterov=nesterov)


def build_adam(
    learning_rate: float,
    beta_1: float | None = None,
    beta_2: float | None = None,
    epsilon: float | None = None,
) -> Adam:
    return _build(Adam, learning_rate=learning_rate, beta_1=beta_1, beta_2=beta_2, epsilon=epsilon)


def build_yogi(
    learning_rate: float,
    beta_1: float | None = None,
    beta_2: float | None = None,
    epsilon: float | None = None,
    initial_preconditioner_value: float | None = None,
) -> Yogi:
    return _build(
        Yogi,
        learning_rate=learning_rate,
        beta_1=beta_1,
        beta_2=beta_2,
        epsilon=epsilon,
        initial_accumulator=initial_preconditioner_value,
    )


def build_adagrad(
    learning_rate: float,
    initial_preconditioner_value: float | None = None,
    epsilon: float | None = None,
) -> Adagrad:
    return _build(
        Adagrad,
        learning_rate=learning_rate,
        initial_accumulator=initial_preconditioner_value,
        epsilon=epsilon,
    )


def _build[Rule: BaseModel](rule: type[Rule], **settings: Any) -> Rule:
    """A setting of None takes the optimizer's own default, so that each is written once."""
    given = {name: value for name, value in settings.items() if value is not None}
    try:
        return rule(**given)
    except ValidationError as error:
        raise ValueError(f"{rule.__name__}: {explain(error.errors())}, found {given}") from None


def check_optimizer(argument: str, optimizer: Optimizer) -> None:
    if isinstance(optimizer, type) or not isinstance(optimizer, Optimizer):
        raise TypeError(
            f"{argument} must be an optimizer, such as build_sgdm(0.1), "
            f"found {type(optimizer).__name__}"
        )


SERVER_SGD = build_sgdm(1.0)
CLIENT_SGD = build_sgdm(0.1)
