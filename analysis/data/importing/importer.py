"""Merging other tools' logs and existing result directories into one result directory."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from qablate.analysis.data.importing.directories import (
    load_destination,
    read_directory,
    write_directory,
)
from qablate.analysis.data.importing.log_directories import read_log_directory
from qablate.analysis.data.importing.log_readers import read_sources
from qablate.analysis.data.importing.merging import merge_parts
from qablate.analysis.data.importing.runs import ImportedRuns, join_logs, summarize_source
from qablate.analysis.data.importing.sources import ImportOptions, LogSource
from qablate.analysis.data.study import StrPath, Study, load
from qablate.analysis.data.study_tables import normalize_name
from qablate.errors import InputError
from qablate.manifest.field_types import MAX_SEED
from qablate.result_format import RUN_KEY, RUNS_FILE, STUDY_FILE


def import_results(
    paths: Sequence[StrPath],
    output_directory: StrPath,
    *,
    env: str | None = None,
    arm: str | None = None,
    seed: int | None = None,
    options: ImportOptions | None = None,
    step_scale: float = 1,
    points: int | None = None,
) -> list[str]:
    """Add the runs in `paths` to `output_directory`, and return notes for the user.

    `paths` are log files, log directories and result directories. `env` and `arm` replace the
    names in them. With `seed`, all runs are numbered from it; otherwise runs that have no seed are
    numbered from 0. Logged steps are multiplied by `step_scale`. `points` is the number of points
    of a training curve on environments without trained runs.
    """
    if not 0 < step_scale < np.inf:
        raise InputError(f"--step-scale must be positive and finite, got {step_scale}")
    unique_paths = list({Path(path).resolve(): Path(path) for path in paths}.values())
    previous = load_destination(Path(output_directory))
    labeler = _RunLabeler(env, arm, seed)
    options = options or ImportOptions()
    parts, sources = [], []
    for path in filter(Path.is_dir, unique_paths):
        if (path / STUDY_FILE).exists() or (path / RUNS_FILE).exists():
            parts.append(_import_directory(load(path), labeler))
        else:
            sources += read_log_directory(path, options)
    sources += read_sources([path for path in unique_paths if not path.is_dir()], options)
    _validate_log_types(sources)
    parts += [_import_source(source, labeler, step_scale) for source in sources]
    if not any(len(part.runs) for part in parts):
        raise InputError("the sources contain no run to import")
    existing = [replace(read_directory(previous), notes=[])] if previous else []
    _validate_runs([*existing, *parts])
    merged = merge_parts([*existing, *parts], points)
    write_directory(Path(output_directory), previous, merged)
    return merged.notes


@dataclass
class _RunLabeler:
    """Applies --env, --arm and --seed. Seeds continue from one source to the next, per arm."""

    env: str | None
    arm: str | None
    first_seed: int | None
    seed_counts: Counter[tuple[str, str]] = field(default_factory=Counter)

    def label_rows(self, path: Path, rows: pd.DataFrame) -> pd.DataFrame:
        for column, name in [("env", self.env), ("arm", self.arm)]:
            if name and column in rows and rows[column].nunique() > 1:
                listed = ", ".join(map(repr, rows[column].unique()[:5]))
                raise InputError(
                    f"{path} contains several {column}s ({listed}), which --{column} would merge"
                )
            if name:
                rows = rows.assign(**{column: name})
            elif column in rows and (is_empty := rows[column] == "").any():
                raise InputError(f"{path}, line {is_empty.idxmax()}: the {column} is empty")
        if "env" not in rows and len(rows):
            raise InputError(f"{path} has no env column; pass --env")
        rows = rows.assign(env=rows.get("env", ""), arm=rows.get("arm", "imported"))
        seeds = rows["seed"] if "seed" in rows else pd.Series(0, index=rows.index)
        if (is_invalid := ~(seeds.between(0, MAX_SEED) & (seeds % 1 == 0))).any():
            raise InputError(
                f"{path}, line {is_invalid.idxmax()}: seed must be an integer in"
                f" [0, {MAX_SEED}], got {seeds[is_invalid].iloc[0]:g}"
            )
        if self.first_seed is not None or "seed" not in rows:
            # One mapping for the whole source keeps the seeds that its arms share paired.
            distinct, ranks = np.unique(seeds, return_inverse=True)
            names = set(zip(rows["env"], rows["arm"], strict=True))
            offset = max((self.seed_counts[pair] for pair in names), default=0)
            seeds = pd.Series((self.first_seed or 0) + offset + ranks, index=rows.index)
            for pair in names:
                self.seed_counts[pair] = offset + len(distinct)
        return rows.assign(seed=seeds.to_numpy("int64"))


def _import_source(source: LogSource, labeler: _RunLabeler, step_scale: float) -> ImportedRuns:
    if source.counts_iterations and step_scale == 1:
        raise InputError(
            f"{source.path} counts iterations; pass the steps per iteration as --step-scale"
            " (250000 for Dopamine's Atari baselines)"
        )

    def summarize_rows(log: LogSource, rows: pd.DataFrame) -> ImportedRuns:
        scaled_rows = rows.assign(step=rows["step"] * step_scale) if "step" in rows else rows
        return summarize_source(log, scaled_rows)

    rows = labeler.label_rows(source.path, source.rows)
    part = summarize_rows(source, rows)
    for companion in source.companions:
        run_key = {name: rows[name].iloc[0] for name in RUN_KEY}
        part = join_logs(part, summarize_rows(companion, companion.rows.assign(**run_key)))
    return part


def _import_directory(study: Study, labeler: _RunLabeler) -> ImportedRuns:
    part = read_directory(study)
    old_keys, new_keys = part.runs[RUN_KEY], labeler.label_rows(study.path, part.runs[RUN_KEY])
    mapping = old_keys.join(new_keys.add_suffix(" new"))

    def relabel_table(table: pd.DataFrame) -> pd.DataFrame:
        table = table.merge(mapping, on=RUN_KEY).drop(columns=RUN_KEY)
        return table.rename(columns={f"{name} new": name for name in RUN_KEY})

    env_names = dict(zip(old_keys["env"], new_keys["env"], strict=True))
    grids = {env_names[env]: grid for env, grid in part.grids.items() if env in env_names}
    runs, curves, training_log = map(relabel_table, (part.runs, part.curves, part.training_log))
    return replace(part, runs=runs, curves=curves, training_log=training_log, grids=grids)


def _validate_log_types(sources: Sequence[LogSource]) -> None:
    """Reject two logs of one run, which would count as two seeds."""
    first_sources: dict[Path, LogSource] = {}
    for source in (source for source in sources if source.log_type):
        first = first_sources.setdefault(source.path.resolve().parent, source)
        names = {path.name.casefold() for path in (first.path, source.path)}
        has_run_level_log = "events" in (first.log_type, source.log_type) or not names.isdisjoint(
            ["progress.csv", "evaluations.npz"]
        )
        if first.log_type != source.log_type and has_run_level_log:
            raise InputError(
                f"{first.path} and {source.path} are logs of the same run, which would count as two"
                " seeds; pass their directory to import them as one run"
            )


def _validate_runs(parts: Sequence[ImportedRuns]) -> None:
    """Reject repeated runs, and names that differ only in case, spacing or Unicode form."""
    for column in ("env", "arm"):
        spellings: dict[str, str] = {}
        declared: set[str] = set()
        for part in parts:
            names = part.runs[column].unique().tolist()
            for name in names:
                first_name = spellings.setdefault(normalize_name(name), name)
                # A manifest may intentionally declare two such names.
                if part.has_manifest and first_name in names:
                    declared.add(name)
                if name != first_name and name not in declared:
                    raise InputError(
                        f"the {column} names {first_name!a} and {name!a} differ only in case,"
                        f" spacing or Unicode form; use one spelling (see --{column}), or"
                        " distinct names"
                    )
    runs = pd.concat([part.runs[RUN_KEY] for part in parts])
    if (is_repeated := runs.duplicated()).any():
        env, arm, seed = runs[is_repeated].iloc[0]
        raise InputError(
            f"there would be two runs of {arm} on {env} with seed {seed}; if they are different"
            " runs, pass a different --arm or --seed"
        )
