"""The tables of a study, as rows of plain text."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from qablate.analysis.data.metrics import get_headline_metrics
from qablate.analysis.data.study import Study
from qablate.analysis.expressions import Metric
from qablate.analysis.formatting import (
    CONTRIBUTIONS_CAPTION,
    EFFECTS_CAPTION,
    INTERIM_CAPTION,
    format_estimate,
    format_number,
    format_p_value,
)
from qablate.analysis.inference.contributions import Effect, compute_contributions
from qablate.analysis.inference.factorial import compute_effects
from qablate.analysis.inference.statistics import compute_mean_interval
from qablate.analysis.inference.verdicts import Verdict
from qablate.analysis.plotting.presentation import Presentation
from qablate.analysis.reporting.markup import Table
from qablate.manifest.ablation import FULL_ARM
from qablate.manifest.arms import format_level
from qablate.result_format import STUDY_FILE


def create_verdict_table(verdicts: Sequence[Verdict]) -> Table:
    header = ["Claim", "Environment", "Verdict", "Estimate [95% interval]", "Adjusted p", "n"]
    rows = [
        [
            verdict.claim,
            verdict.env,
            verdict.verdict,
            verdict.formatted_estimate,
            format_p_value(verdict.p_adjusted),
            str(verdict.n),
        ]
        for verdict in verdicts
    ]
    caption = "Intervals are uncorrected; p is adjusted by Holm's method over all tested rows."
    if any(verdict.analysis_count > 1 for verdict in verdicts):
        caption += " Intervals and p allow for the interim analyses; n is where each claim stopped."
    return Table("verdicts", "Verdicts", caption, header, rows, text_column_count=3)


def create_score_table(study: Study, presentation: Presentation) -> Table:
    metrics, rows = get_headline_metrics(study), []
    caption = "Mean over runs, with its 95% interval (Student's t)."
    for env in study.envs:
        scores_by_metric = {
            metric: presentation.compute_scores(study, env, study.arms, metric)
            for metric, envs in metrics.items()
            if env in envs
        }
        for scores in scores_by_metric.values():
            if scores.censored:
                caption += f" On {env}, {scores.remarks[-1]}, which is their imputed time."
        for arm in study.arms:
            cells = dict.fromkeys(metrics, "")
            for metric, scores in scores_by_metric.items():
                interval = compute_mean_interval(scores.values[arm])
                cells[metric] = format_estimate(*presentation.clip_interval(interval, metric, env))
                if imputed_count := scores.count_unknown(arm):
                    cells[metric] += f" ({imputed_count} imputed)"
            names = map(presentation.get_name, (env, arm))
            rows.append([*names, str(len(study.get_runs(env, arm))), *cells.values()])
    if study.runs["diverged"].any():
        caption += (
            " Where a metric has a better direction, a diverged run is imputed as the worst value"
            " of any arm, and its true value may be worse. Other metrics omit it."
        )
    header = ["Environment", "Arm", "n", *map(presentation.get_metric_label, metrics)]
    return Table("scores", "Scores", caption, header, rows, text_column_count=2)


def create_effect_table(study: Study, presentation: Presentation) -> Table:
    labels, rows = _tabulate_effects(study, presentation, partial(compute_effects, study))
    title, header = "Main effects and interactions", ["Environment", "Effect", *labels]
    caption = EFFECTS_CAPTION + INTERIM_CAPTION * study.has_interim_analyses
    return Table("effects", title, caption, header, rows, text_column_count=2)


def create_contribution_table(study: Study, presentation: Presentation) -> Table:
    """Return the contributions of the components of `ablate`; without it, there are no rows."""
    components = presentation.get_component_names(study)

    def compute_named_contributions(env: str, metric: Metric) -> list[Effect]:
        effects = compute_contributions(study, env, metric, FULL_ARM, list(components))
        return [effect._replace(name=components[effect.name]) for effect in effects]

    labels, rows = _tabulate_effects(study, presentation, compute_named_contributions)
    title, header = "Contributions of components", ["Environment", "Component", *labels]
    caption = CONTRIBUTIONS_CAPTION + INTERIM_CAPTION * study.has_interim_analyses
    return Table("contributions", title, caption, header, rows, text_column_count=2, width="single")


def _tabulate_effects(
    study: Study, presentation: Presentation, list_effects: Callable[[str, Metric], list[Effect]]
) -> tuple[list[str], list[list[str]]]:
    """Return the metrics' labels, and a row per environment and effect."""
    metrics = get_headline_metrics(study)
    cells_by_key: dict[tuple[str, str], list[str]] = {}
    for env in study.envs:
        for index, (metric, envs) in enumerate(metrics.items()):
            for effect in list_effects(env, metric) if env in envs else []:
                cells = cells_by_key.setdefault((env, effect.name), [""] * len(metrics))
                cells[index] = format_estimate(effect.estimate, effect.low, effect.high)
    rows = [
        [presentation.get_name(env), name, *cells] for (env, name), cells in cells_by_key.items()
    ]
    return list(map(presentation.get_metric_label, metrics)), rows


def create_aggregate_table(study: Study, presentation: Presentation) -> Table:
    """Return the aggregates over environments; the table has no rows for a single environment."""
    if len(study.envs) < 2:
        return Table("aggregates", "", "", [], [], text_column_count=0)
    from qablate.analysis import aggregates  # scipy.stats is slow to import

    scores, rows = aggregates.compute_normalized_scores(study), []
    for arm, estimates in aggregates.summarize_arms(scores).items():
        # Rounding shows the score of a diverged run, the float just below 0, as 0.
        cells = [
            format_estimate(*(round(float(number), 12) for number in estimate))
            for estimate in estimates
        ]
        rows.append([presentation.get_name(arm), str(len(scores[arm])), *cells, ""][:4])
    baseline = presentation.get_name(next(iter(scores), ""))
    header = ["Arm", "n", "Interquartile mean", f"Probability of improvement over {baseline}"]
    caption = aggregates.describe_method(study)
    return Table("aggregates", aggregates.TITLE, caption, header, rows, text_column_count=1)


def create_arm_table(study: Study, presentation: Presentation) -> Table:
    """Return the settings that differ between arms; environments with equal values share a row."""
    settings = {
        (arm.name, env): dict(_flatten_mapping(values))
        for arm in study.manifest.arms
        for env, values in arm.settings.items()
    }
    differing_keys = {
        env: _find_differing_keys([settings[arm, env] for arm in study.arms]) for env in study.envs
    }
    rows = []
    for arm in study.arms if any(differing_keys.values()) else []:
        envs_by_text: dict[str, list[str]] = {}
        for env in study.envs:
            text = "; ".join(
                f"{key}: {value}"
                for key, value in settings[arm, env].items()
                if key in differing_keys[env]
            )
            envs_by_text.setdefault(text or "shared settings only", []).append(env)
        # Claims and CSVs use the manifest's name, so this table shows both.
        name = " = ".join(dict.fromkeys([presentation.get_name(arm), arm]))
        rows += [
            [name, ", ".join(envs) if len(envs_by_text) > 1 else "all", text]
            for text, envs in envs_by_text.items()
        ]
    title, header = "Settings that differ between arms", ["Arm", "Environments", "Settings"]
    caption = f"All other settings are equal in all arms that have them; see {STUDY_FILE}."
    return Table("arms", title, caption, header, rows, text_column_count=3)


def _find_differing_keys(mappings: Sequence[Mapping[str, str]]) -> set[str]:
    """A key that an arm lacks is a difference only if another arm of its kind has the key."""
    kinds_by_key: dict[str, set[str | None]] = {}
    for mapping in mappings:
        for key in mapping:
            kinds_by_key.setdefault(key, set()).add(mapping.get("kind"))
    return {
        key
        for key, kinds in kinds_by_key.items()
        if kinds == {"scripted"}  # its policy is what defines such an arm
        or len({mapping.get(key) for mapping in mappings if mapping.get("kind") in kinds}) > 1
    }


def create_diverged_table(study: Study) -> Table:
    runs = study.runs[study.runs["diverged"] == 1]
    steps = runs["steps"] if "steps" in runs else np.full(len(runs), np.nan)
    rows = [
        [env, arm, str(seed), format_number(step, 100)]
        for env, arm, seed, step in zip(runs["env"], runs["arm"], runs["seed"], steps, strict=True)
    ]
    header = ["Environment", "Arm", "Seed", "Steps"]
    caption = "These runs produced non-finite values. They are included in every verdict."
    return Table("diverged", "Diverged runs", caption, header, rows, text_column_count=2)


def create_provenance_tables(study: Study) -> list[Table]:
    """Return an untitled key-value table, then a table for each list of several records."""
    record_lists = {
        key: [dict(_flatten_mapping(record)) for record in value]
        for key, value in study.provenance.items()
        if isinstance(value, list) and all(isinstance(record, dict) for record in value)
    }
    values = {
        key: record_lists[key][0] if key in record_lists else value
        for key, value in study.provenance.items()
        if key not in record_lists or len(record_lists[key]) == 1
    }
    rows = [list(item) for item in _flatten_mapping(values)]
    tables = [Table("", "", "", ["Key", "Value"], rows, text_column_count=2)]
    for key, records in record_lists.items():
        if key not in values:
            header = list(dict.fromkeys(name for record in records for name in record))
            rows = [[record.get(name, "") for name in header] for record in records]
            tables.append(Table("", key, "", header, rows, text_column_count=0))
    return [table for table in tables if table.rows]


def _flatten_mapping(mapping: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the dotted key and formatted value of each leaf of `mapping`."""
    for key, value in mapping.items():
        if isinstance(value, Mapping):
            yield from _flatten_mapping(value, f"{prefix}{key}.")
        elif isinstance(value, list) and value and all(isinstance(item, str) for item in value):
            yield f"{prefix}{key}", "; ".join(value)
        else:
            yield f"{prefix}{key}", format_level(value)
