"""The names, labels, bounds and goals with which figures and tables present a study."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qablate.analysis.data.columns import is_user_metric, list_measured_columns
from qablate.analysis.data.metrics import Scores, compute_compared_scores
from qablate.analysis.data.return_bounds import UNBOUNDED, get_return_bounds
from qablate.analysis.data.study import StrPath, Study, get_numeric_columns
from qablate.analysis.expressions import (
    Column,
    Metric,
    TimeToThreshold,
    normalize_column_name,
    parse_expectation,
    parse_metric,
)
from qablate.analysis.formatting import format_column_label, format_metric_label
from qablate.analysis.inference.claims import BUILT_IN_BOUNDS
from qablate.analysis.plotting.options import read_options
from qablate.errors import InputError, suggest_name
from qablate.manifest.ablation import FULL_ARM
from qablate.manifest.diagnostics import format_value
from qablate.manifest.figure_options import FigureOptions
from qablate.manifest.loader import Manifest
from qablate.result_format import SCORE_COLUMNS, Array, EnvColumn, list_env_columns

_ERROR_COLUMNS = ("q_error", "regret", "leakage_size", "leakage_sweep", "false_gradient")
_BOUNDS = {
    **dict.fromkeys((*_ERROR_COLUMNS, "loss", "steps", "episodes"), (0.0, math.inf)),
    "order_flips": (0.0, 1.0),
    "false_gradient_angle": (0.0, 180.0),
    **BUILT_IN_BOUNDS,
}
_RETURN_COLUMNS = frozenset(SCORE_COLUMNS) - {"success"}
_BOUND_TOLERANCE = 1e-6  # relative; a return is a sum of rounded rewards
_GOALS = dict.fromkeys(SCORE_COLUMNS, "max") | dict.fromkeys(
    (*_ERROR_COLUMNS, "leakage", "order_flips", "false_gradient_angle", "diverged"), "min"
)


@dataclass(frozen=True)
class Presentation:
    """Resolves `options` and the defaults. A variant's column inherits from its base column."""

    manifest: Manifest
    options: FigureOptions

    def get_name(self, name: str) -> str:
        """Return the display name of an arm or environment."""
        return self.options.names.get(name, name)

    def get_component_names(self, study: Study) -> dict[str, str]:
        """Map each leave-one-out arm of `study` to its name in `names`, or else its component."""
        components = {arm: component for component, arm in self.manifest.ablation_arms.items()}
        arms = study.arms if FULL_ARM in study.arms else []
        return {
            arm: self.options.names.get(arm, components[arm]) for arm in arms if arm in components
        }

    def sort_arms(self, study: Study) -> Study:
        """Return `study` with the arms in `options.order` first."""
        first = [arm for arm in self.options.order if arm in study.arms]
        return study.select(arms=[*first, *study.arms])

    def is_scripted(self, arm: str) -> bool:
        return arm in self._scripted_arms

    def get_column_label(self, column: str) -> str:
        if (label := _find_by_column(self.options.labels, column)) is not None:
            return label
        if not (env_column := self._env_columns.get(column)):
            return format_column_label(column)
        if env_column.variant is None:
            return format_column_label(env_column.name)
        return f"{self.get_column_label(self.get_base_column(column))}, {env_column.variant}"

    def get_factor_label(self, factor: str) -> str:
        return _find_by_column(self.options.labels, normalize_column_name(factor)) or factor

    def get_metric_label(self, metric: Metric) -> str:
        label = _find_by_column(self.options.labels, metric.column)
        if isinstance(metric, Column) and label is not None:
            return label
        return format_metric_label(metric, self.get_column_label)

    def get_base_column(self, column: str) -> str:
        """Return the column that `column` measures in an evaluation variant, or else `column`."""
        env_column = self._env_columns.get(column)
        return normalize_column_name(env_column.base_column) if env_column else column

    def get_goal(self, metric: Metric) -> str | None:
        """Return "max" if higher values are better, "min" if lower ones are, or None."""
        if isinstance(metric, TimeToThreshold):
            return "min"
        base_column = self.get_base_column(metric.column)
        return (
            _find_by_column(self.options.goals, metric.column, base_column)
            or _GOALS.get(base_column)
            or self._implied_goals.get(base_column)
        )

    def get_bounds(self, metric: Metric, env: str) -> tuple[float, float]:
        """Return the lowest and highest possible value; an unknown bound is infinite."""
        if isinstance(metric, TimeToThreshold):
            return 0, math.inf
        base_column = self.get_base_column(metric.column)
        limits = _find_by_column(self.options.bounds, metric.column, base_column)
        if pair := (limits.get(env) if isinstance(limits, dict) else limits):
            low, high = pair
            return -math.inf if low is None else low, math.inf if high is None else high
        for claim in self.manifest.claims:
            if claim.bounds and claim.env in (None, env):
                claim_metric = parse_metric(claim.metric)
                is_time = isinstance(claim_metric, TimeToThreshold)
                if claim_metric.column == metric.column and not is_time:
                    return claim.bounds
        if base_column in _RETURN_COLUMNS:
            env_column = self._env_columns.get(metric.column)
            bounds = [
                get_return_bounds(arm.setups[env].env, env_column.variant if env_column else None)
                for arm in self.manifest.arms
                if env in arm.setups
            ]
            return min(low for low, _ in bounds), max(high for _, high in bounds)
        return _BOUNDS.get(base_column, UNBOUNDED)

    def clip_interval(self, interval: ArrayLike, metric: Metric, env: str) -> Array:
        """Clip `interval`, which is (estimate, low, high), to the bounds of `metric`.

        A bound that an estimate violates is wrong, and is ignored. Estimates never change.
        """
        estimate, low, high = np.asarray(interval, float)
        minimum, maximum = self.get_bounds(metric, env)
        tolerance = _BOUND_TOLERANCE * np.abs(estimate)
        if not np.any(estimate + tolerance < minimum):
            low = np.maximum(low, np.minimum(minimum, estimate))
        if not np.any(estimate - tolerance > maximum):
            high = np.minimum(high, np.maximum(maximum, estimate))
        return np.array([estimate, low, high])

    def compute_scores(self, study: Study, env: str, arms: Sequence[str], metric: Metric) -> Scores:
        """Return the scores to show. A diverged run has the worst value, if the goal is known."""
        scores = compute_compared_scores(study, env, arms, metric)
        goal = self.get_goal(metric)
        if not (goal and scores.measured_arms):
            return scores
        pooled = np.concatenate(list(scores.values.values()))
        worst_value = np.nanmin(pooled) if goal == "max" else np.nanmax(pooled)
        values = dict(scores.values)
        for arm in arms:
            is_diverged = study.get_runs(env, arm)["diverged"].to_numpy() == 1
            if arm in scores.measured_arms or is_diverged.all():
                values[arm] = np.where(
                    is_diverged & np.isnan(values[arm]), worst_value, values[arm]
                )
        return replace(scores, values=values)

    @cached_property
    def _env_columns(self) -> dict[str, EnvColumn]:
        return {
            normalize_column_name(column.name): column
            for arm in self.manifest.arms
            for setup in arm.setups.values()
            for column in list_env_columns(setup.env.metrics, setup.env.eval_variants)
        }

    @cached_property
    def _implied_goals(self) -> dict[str, str]:
        """The goals of the entries of `metrics` on which `tune` and all claims agree.

        A claim is read as favoring its left side, or Full if that is on the right.
        """
        statements: list[tuple[Metric, str]] = []
        with suppress(InputError):  # `verify` and `tune` report it, and figures do not need it
            if (tuning := self.manifest.document.tune) and tuning.goal:
                statements.append((parse_metric(tuning.metric), tuning.goal))
            for claim in self.manifest.claims:
                expectation = parse_expectation(claim.expect)
                if isinstance(expectation.subject, str) and expectation.relation[0] in "<>":
                    is_max = (expectation.relation[0] == ">") != (expectation.reference == FULL_ARM)
                    statements.append((parse_metric(claim.metric), "max" if is_max else "min"))
        goals: dict[str, set[str]] = {}
        for metric, goal in statements:
            is_time = isinstance(metric, TimeToThreshold)
            if not is_time and is_user_metric(self.manifest, metric.column):
                goals.setdefault(self.get_base_column(metric.column), set()).add(goal)
        return {column: values.pop() for column, values in goals.items() if len(values) == 1}

    @cached_property
    def _scripted_arms(self) -> set[str]:
        return {
            arm.name
            for arm in self.manifest.arms
            if all(setup.agent.get("kind") == "scripted" for setup in arm.setups.values())
        }


def create_presentation(study: Study, options_file: StrPath | None = None) -> Presentation:
    """Validate the `figures` section of `options_file`, or else that of the study's manifest."""
    if options_file is None and not len(study.runs):  # the probes' columns are not known yet
        return Presentation(study.manifest, study.manifest.document.figures)
    options = read_options(options_file, study.manifest, list_columns(study))
    return Presentation(study.manifest, options)


def list_columns(study: Study) -> list[str]:
    """Return the numeric columns of both tables, and those that the manifest declares."""
    stored = [*get_numeric_columns(study.runs), *get_numeric_columns(study.curves)]
    return list(dict.fromkeys([*stored, *list_measured_columns(study.manifest)]))


def parse_metrics(study: Study, expressions: Any, argument_name: str) -> list[Metric]:
    """Parse one metric expression or a sequence of them, whose columns `study` must have."""
    if expressions is None:
        return []
    is_single = isinstance(expressions, str) or not isinstance(expressions, Iterable)
    items: list[Any] = [expressions] if is_single else list(expressions)
    if not all(isinstance(item, str) for item in items):
        raise InputError(
            f"{argument_name} must be a name or a list of names, got {format_value(expressions)}"
        )
    metrics = list(dict.fromkeys(map(parse_metric, items)))
    for metric in metrics if len(study.runs) else []:
        tables = [study.curves, study.runs] if isinstance(metric, Column) else [study.curves]
        columns = dict.fromkeys(name for table in tables for name in get_numeric_columns(table))
        if metric.column not in columns:
            raise InputError(
                f"{study.path} has no numeric column {metric.column};"
                f" {suggest_name(metric.column, columns)}"
            )
    return metrics


def _find_by_column[Value](mapping: dict[str, Value], *columns: str) -> Value | None:
    """Return the value of the first of `columns` that is a key of `mapping` in any spelling."""
    values = {normalize_column_name(key): value for key, value in mapping.items()}
    return next((values[column] for column in columns if column in values), None)
