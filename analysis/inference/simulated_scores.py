"""Samples scores from distributions of known mean and median, for `qablate calibrate`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from qablate.analysis.data.analyses import plan_analyses
from qablate.analysis.data.metrics import ArmScores
from qablate.result_format import Array

FAMILY_SIZE = 20  # claims per simulated study
UNIT_BOUNDS = (0.0, 1.0)
DIVERGENCE_RATE = 0.2
RARE_FAILURES = "one in ten fails"
UNEQUAL_VARIANCES = "normal, sd 4 to 1"

type Shape = tuple[int, ...]


class Distribution(NamedTuple):
    sample: Callable[[np.random.Generator, Shape], Array]
    mean: float
    median: float
    is_bounded: bool = False  # within UNIT_BOUNDS


def _sample_rare_failures(rng: np.random.Generator, shape: Shape) -> Array:
    return np.where(rng.random(shape) < 0.1, 0.1, 1.0) - 0.04 * rng.random(shape)


DISTRIBUTIONS = {
    "normal": Distribution(lambda rng, shape: rng.normal(size=shape), 0.0, 0.0),
    "skewed": Distribution(lambda rng, shape: -rng.lognormal(size=shape), -np.exp(0.5), -1.0),
    "at a ceiling": Distribution(
        lambda rng, shape: np.minimum(2 * rng.random(shape), 1), 0.75, 1.0, is_bounded=True
    ),
    RARE_FAILURES: Distribution(_sample_rare_failures, 0.89, 1 - 0.04 * 5 / 9, is_bounded=True),
}


def create_arm(values: Array, first_seed: int = 0) -> ArmScores:
    return ArmScores(first_seed + np.arange(values.shape[-1]), values, values, values)


def create_arms(scores: Sequence[Array], overlap: float = 1) -> list[ArmScores]:
    """Create arms of which consecutive ones share the fraction `overlap` of their seeds."""
    offset = round((1 - overlap) * scores[0].shape[-1])
    return [create_arm(values, index * offset) for index, values in enumerate(scores)]


class Simulation:
    """The scores of four independent arms per distribution, of shape [arm, study, claim, run]."""

    def __init__(
        self,
        seed_count: int,
        study_count: int,
        rng: np.random.Generator,
        interim_seeds: Sequence[int] = (),
    ) -> None:
        shape = (4, study_count, FAMILY_SIZE, seed_count)
        self.rng, self.analyses = rng, plan_analyses(interim_seeds, seed_count)
        self.scores = {
            name: distribution.sample(rng, shape) for name, distribution in DISTRIBUTIONS.items()
        }
        scales = np.reshape([1, 1, 1, 4], (4, 1, 1, 1))
        self.scores[UNEQUAL_VARIANCES] = self.scores["normal"] * scales

    def get_scores(self, name: str, arm_count: int) -> list[Array]:
        """Return [study, run] for each arm: the scores of each study's first claim."""
        return list(self.scores[name][:arm_count, :, 0])

    def create_correlated_arms(self, overlap: float) -> list[ArmScores]:
        """Create two normal arms whose scores on a shared seed have correlation 0.8."""
        arms = create_arms(list(self.scores["normal"][:2]), overlap)
        seed_effects = 2 * np.concatenate(list(self.scores["normal"][2:]), -1)
        return [create_arm(arm.values + seed_effects[..., arm.seeds], arm.seeds[0]) for arm in arms]

    def create_diverging_arm(self, values: Array, rate: float = DIVERGENCE_RATE) -> ArmScores:
        """Create an arm in which each run diverges with probability `rate`."""
        is_diverged = self.rng.random(values.shape) < rate
        imputed = np.where(is_diverged, values.min(-1, keepdims=True), values)
        return create_arm(imputed)._replace(lower=np.where(is_diverged, -np.inf, values))
