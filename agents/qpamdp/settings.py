"""The settings of `kind: qpamdp`. Observation features are identified by zero-based index."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from qablate.agents.common.initial_policy import InitialPolicy
from qablate.agents.common.setting_types import Probability
from qablate.settings import Settings

Indices = list[NonNegativeInt]


class BasisSettings(Settings):
    order: Annotated[int, Field(ge=1, le=100)] = 3  # the highest frequency per input
    coupling: Annotated[int, Field(ge=1)] = 2  # the maximum number of inputs per feature
    observations: Indices | None = None  # the inputs; None means all
    rate_divisor: PositiveFloat = 1  # feature c != 0 has rate learning_rate / (rate_divisor * |c|)


class AbsoluteNoise(Settings):
    absolute: list[PositiveFloat]  # one standard deviation per action, in the task's units


class QPAMDPSettings(Settings):
    basis: BasisSettings = BasisSettings()
    gamma: Probability = 0.99
    discount_ticks: bool = False  # discount per simulator tick instead of per step
    trace_decay: Probability = 0.5  # the lambda of Sarsa(lambda)
    learning_rate: PositiveFloat = 0.05
    adaptive_rate: bool = True  # reduce the learning rate when an update would overshoot
    temperature: NonNegativeFloat = 1  # of the softmax, at the start of each Sarsa phase
    cooling: Probability = 0.995  # multiplies the temperature after each episode

    initial_episodes: NonNegativeInt = 500  # Sarsa episodes before the first round
    actor_updates: NonNegativeInt = 10  # parameter policy updates per round
    relearning_episodes: NonNegativeInt = 500  # Sarsa episodes at the end of each round
    rollouts: Annotated[int, Field(ge=2, le=100_000)] = 50  # episodes per parameter policy update

    initial_policy: InitialPolicy | None = None
    policy_observations: list[Indices] | None = None  # each action's policy inputs; None means all
    baseline_observations: Indices | None = None  # the baseline's inputs; None means all
    scale_observations: bool = True  # for the parameter policy and the baseline
    parameter_noise: PositiveFloat | AbsoluteNoise = 0.2  # standard deviation, for [-1, 1]
    actor_learning_rate: PositiveFloat = 0.25
    normalise_gradient: bool = True  # each step is `actor_learning_rate` standard deviations
    ridge: NonNegativeFloat = 0.1  # L2 regularization of the natural gradient's regression
