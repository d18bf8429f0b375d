"""Main effects, trends and interactions as weights on the arms of a factorial study."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from qablate.analysis.expressions import Term
from qablate.errors import InputError, suggest_name
from qablate.manifest.arms import format_level
from qablate.manifest.loader import Manifest

type Coding = dict[str, float]
"""The contrast weight of each level of one factor, keyed by `format_level(level)`."""


def is_numeric(levels: Sequence[Any]) -> bool:
    return all(isinstance(level, int | float) and not isinstance(level, bool) for level in levels)


def is_log_scaled(levels: Sequence[float]) -> bool:
    """Return whether there are at least three positive `levels` that span a factor of 10."""
    return len(levels) > 2 and min(levels) > 0 and max(levels) >= 10 * min(levels)


def sort_levels(levels: Sequence[Any]) -> list[Any]:
    """Sort numbers and booleans in ascending order; other levels keep the manifest's order."""
    is_sortable = is_numeric(levels) or all(isinstance(level, bool) for level in levels)
    return sorted(levels) if is_sortable else list(levels)


def compute_slope_coding(levels: Sequence[float], logarithmic: bool = False) -> Coding:
    """Return the weights of the least-squares slope per unit, or per decade if `logarithmic`."""
    positions = [math.log10(level) if logarithmic else level for level in levels]
    deviations = [position - math.fsum(positions) / len(positions) for position in positions]
    sum_of_squares = math.fsum(deviation**2 for deviation in deviations)
    return {
        format_level(level): deviation / sum_of_squares
        for level, deviation in zip(levels, deviations, strict=True)
    }


def compute_difference_coding(level: Any, baseline: Any) -> Coding:
    return {format_level(level): 1.0, format_level(baseline): -1.0}


def compute_term_coding(manifest: Manifest, term: Term) -> Coding:
    """Return the slope of a numeric factor, or the difference between another's two levels."""
    if term.factor not in manifest.factors:
        raise InputError(
            f"unknown factor {term.factor}; {suggest_name(term.factor, manifest.factors)}"
        )
    levels = sort_levels(manifest.factors[term.factor])
    if len(levels) < 2:
        raise InputError(f"factor {term.factor} must have at least 2 levels, got {len(levels)}")
    if term.logarithmic and not (is_numeric(levels) and levels[0] > 0):
        raise InputError(
            f"the levels in {term} must be numbers above 0,"
            f" got {', '.join(map(format_level, levels))}"
        )
    if is_numeric(levels):
        return compute_slope_coding(levels, term.logarithmic)
    if len(levels) > 2:
        raise InputError(
            f"non-numeric factor {term.factor} must have exactly 2 levels, got {len(levels)};"
            " compare two arms instead"
        )
    return compute_difference_coding(levels[1], levels[0])


def compute_arm_weights(manifest: Manifest, codings: Mapping[str, Coding]) -> dict[str, float]:
    """Return the product of the factors' `codings`, averaged over the other factors' levels.

    Arms of weight zero are omitted.
    """
    combination_count = math.prod(
        len(levels) for factor, levels in manifest.factors.items() if factor not in codings
    )
    weights = {
        arm.name: math.prod(
            coding.get(format_level(arm.levels[factor]), 0.0) for factor, coding in codings.items()
        )
        for arm in manifest.arms
        if arm.levels
    }
    # Rounding error can make the weight of a level at the mean slightly nonzero.
    tolerance = 1e-12 * max(map(abs, weights.values()))
    return {
        arm: weight / combination_count
        for arm, weight in weights.items()
        if abs(weight) > tolerance
    }
