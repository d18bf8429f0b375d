"""Evaluation points and curve means, shared by trained and imported runs."""

import math
from collections.abc import Iterable


def compute_evaluation_points(budget: int, points: int, length: int | None = None) -> list[int]:
    """Return the steps or episodes at which `points` equal intervals of `budget` end.

    Rounding up puts the last point at `budget`. Duplicates, which occur if `budget` < `points`,
    are removed. `length` truncates or extends the sequence at the same spacing.
    """
    numbers = range(1, (length or points) + 1)
    return sorted({-(-number * budget // points) for number in numbers})


def compute_schedule(budget: int, points: int, every: int | None) -> list[int]:
    """Return the steps or episodes of a run's evaluations. `every` replaces `points` if it is set.

    The last evaluation is at `budget`.
    """
    if every:
        return [*range(every, budget, every), budget]
    return compute_evaluation_points(budget, points)


def compute_finite_mean(values: Iterable[float]) -> float:
    """Return the mean of the finite `values`, or NaN if there is none."""
    finite = [float(value) for value in values if math.isfinite(value)]
    return math.fsum(finite) / len(finite) if finite else math.nan
