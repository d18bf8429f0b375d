"""The main effects and two-way interactions of a factorial study."""

import math
from itertools import combinations
from typing import Any, NamedTuple

from qablate.analysis.data.study import Study
from qablate.analysis.expressions import Metric
from qablate.analysis.inference.contrasts import (
    Coding,
    compute_arm_weights,
    compute_difference_coding,
    compute_slope_coding,
    is_log_scaled,
    is_numeric,
    sort_levels,
)
from qablate.analysis.inference.contributions import Effect, estimate_effect
from qablate.manifest.arms import format_level

MAX_LEVELS = 8  # later levels of a non-numeric factor get no contrast


class _FactorContrast(NamedTuple):
    factor: str
    short_name: str  # used in the names of interactions
    name: str
    coding: Coding


def compute_effects(study: Study, env: str, metric: Metric) -> list[Effect]:
    """Return each effect whose arms have at least two runs and no missing value of `metric`."""
    contrasts = [
        contrast
        for factor, levels in study.manifest.factors.items()
        for contrast in _create_contrasts(factor, levels)
    ]
    codings_by_name = {contrast.name: {contrast.factor: contrast.coding} for contrast in contrasts}
    for first, second in combinations(contrasts, 2):
        if first.factor != second.factor:
            name = f"{first.short_name} \N{MULTIPLICATION SIGN} {second.short_name}"
            codings_by_name[name] = {first.factor: first.coding, second.factor: second.coding}
    effects = (
        estimate_effect(study, env, metric, name, compute_arm_weights(study.manifest, codings))
        for name, codings in codings_by_name.items()
    )
    return [effect for effect in effects if effect]


def _create_contrasts(factor: str, levels: list[Any]) -> list[_FactorContrast]:
    """Return one trend for over two numeric levels, else each level's difference from the first."""
    levels = sort_levels(levels)
    baseline = format_level(levels[0])
    if is_numeric(levels) and len(levels) > 2:
        # Multiply the slope by the factor's range, so that every effect is in the metric's units.
        logarithmic = is_log_scaled(levels)
        level_range = math.log10(levels[-1] / levels[0]) if logarithmic else levels[-1] - levels[0]
        slope = compute_slope_coding(levels, logarithmic)
        coding = {level: level_range * weight for level, weight in slope.items()}
        trend = "log trend" if logarithmic else "trend"
        name = f"{factor}: {trend} from {baseline} to {format_level(levels[-1])}"
        return [_FactorContrast(factor, factor, name, coding)]
    return [
        _FactorContrast(
            factor,
            factor if len(levels) == 2 else f"{factor}={format_level(level)}",
            factor if isinstance(level, bool) else f"{factor}: {baseline} to {format_level(level)}",
            compute_difference_coding(level, levels[0]),
        )
        for level in levels[1:MAX_LEVELS]
    ]
