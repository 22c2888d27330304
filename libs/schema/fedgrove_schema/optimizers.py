"""The settings of the optimizers. Their arithmetic is in `fedgrove_aggregation.optimizers`."""

from typing import Annotated, Literal

from pydantic import Field

from fedgrove_schema.model import Number, Request

Rate = Annotated[Number, Field(ge=0, description="How far each step moves the weights.")]
Decay = Annotated[Number, Field(ge=0, lt=1, description="How slowly a running mean forgets.")]
Epsilon = Annotated[Number, Field(ge=0, description="Keeps a step finite for tiny gradients.")]
Accumulator = Annotated[Number, Field(ge=0, description="Where the squared gradients start.")]


class SgdSettings(Request):
    name: Literal["sgd"] = "sgd"
    learning_rate: Rate
    momentum: Decay = 0.0
    nesterov: bool = Field(False, description="Look one step ahead along the momentum.")


class AdamSettings(Request):
    name: Literal["adam"] = "adam"
    learning_rate: Rate
    beta_1: Decay = 0.9
    beta_2: Decay = 0.999
    epsilon: Epsilon = 1e-7


class YogiSettings(Request):
    name: Literal["yogi"] = "yogi"
    learning_rate: Rate
    beta_1: Decay = 0.9
    beta_2: Decay = 0.999
    epsilon: Epsilon = 1e-3
    initial_accumulator: Accumulator = 1e-6


class AdagradSettings(Request):
    name: Literal["adagrad"] = "adagrad"
    learning_rate: Rate
    epsilon: Epsilon = 1e-7
    initial_accumulator: Accumulator = 0.1


OptimizerSettings = Annotated[
    SgdSettings | AdamSettings | YogiSettings | AdagradSettings, Field(discriminator="name")
]
