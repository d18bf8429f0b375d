"""Result directories as the source and the destination of an import."""

import io
import json
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import TypeAdapter, ValidationError
from ruamel.yaml import YAML

from qablate.analysis.data.csv_reader import read_column_labels
from qablate.analysis.data.importing.resampling import Grid
from qablate.analysis.data.importing.runs import ImportedRuns
from qablate.analysis.data.study import Study, load
from qablate.analysis.data.study_tables import add_text_columns
from qablate.analysis.formatting import format_count
from qablate.archive import open_output, write_if_changed, write_table
from qablate.errors import InputError
from qablate.manifest.loader import build_manifest
from qablate.manifest.yaml_io import parse_file_content
from qablate.result_format import (
    AXES,
    CURVES_FILE,
    FORMAT_VERSION,
    PROVENANCE_FILE,
    RUN_KEY,
    RUNS_FILE,
    STUDY_FILE,
    get_details_file,
)

_TRAINING_LOG = "training_log"
_GRIDS_ADAPTER = TypeAdapter(dict[str, Grid])


def load_destination(output_directory: Path) -> Study | None:
    """Return the imported study in `output_directory`, or None if it is absent or empty."""
    if not output_directory.exists() or (
        output_directory.is_dir() and not any(output_directory.iterdir())
    ):
        return None
    if (output_directory / STUDY_FILE).exists() and (study := load(output_directory)).is_imported:
        return study
    raise InputError(
        f"{output_directory} contains files other than imported runs; pass a new directory as"
        " --out, and list a result directory among the sources to include its runs"
    )


def read_directory(study: Study) -> ImportedRuns:
    """Return the runs of a trained or previously imported `study`."""
    runs, curves = study.runs.drop(columns="diverged"), study.curves
    training_log = study.read_details(_TRAINING_LOG) if study.is_imported else None
    if study.is_imported:
        runs = add_text_columns(study.path / RUNS_FILE, study.manifest, runs)
        curves = add_text_columns(study.path / CURVES_FILE, study.manifest, curves)
    elif "train_return" in curves and "final_train_return" not in runs:
        final_returns = curves.groupby(RUN_KEY)["train_return"].last().rename("final_train_return")
        runs = runs.join(final_returns, on=RUN_KEY)
        runs["final_train_return"] = runs["final_train_return"].where(runs["status"] == "done")
    notes = [f"{study.path.resolve().name}: {format_count(len(runs), 'run')}", *study.notes]
    if study.has_interim_analyses:
        notes[notes.index(study.interim_note)] = (
            f"{study.path} used interim_seeds, which verdicts on the imported runs do not allow"
            " for; test claims between its arms in that directory"
        )
    if training_log is None:
        is_unaveraged = study.is_imported and "curve_grids" not in study.provenance
        training_log = _extract_episodes(study.curves) if is_unaveraged else runs[RUN_KEY].iloc[:0]
    return ImportedRuns(runs, curves, training_log, notes, _read_grids(study), has_manifest=True)


def write_directory(output_directory: Path, previous: Study | None, merged: ImportedRuns) -> None:
    """Write `merged`. A file that the user has edited is archived before it is replaced."""
    manifest_text = _format_manifest(output_directory, previous, merged.runs)
    provenance = previous.provenance if previous else {}
    provenance = provenance | {
        "format_version": FORMAT_VERSION,
        "imported": [*provenance.get("imported", []), *merged.notes],
        "curve_grids": _GRIDS_ADAPTER.dump_python(merged.grids),
    }
    with open_output(output_directory):
        provenance_text = json.dumps(provenance, indent=2) + "\n"
        write_if_changed(output_directory / PROVENANCE_FILE, provenance_text)
        write_if_changed(output_directory / STUDY_FILE, manifest_text)
        if len(merged.training_log):
            log_path = output_directory / get_details_file(_TRAINING_LOG)
            _write_sorted_table(log_path, merged.training_log, AXES)
        _write_sorted_table(output_directory / CURVES_FILE, merged.curves, AXES)
        # runs.csv is written last, since only the runs that it lists are loaded.
        _write_sorted_table(
            output_directory / RUNS_FILE, merged.runs, ["status", "steps", "episodes"]
        )


def _extract_episodes(curves: pd.DataFrame) -> pd.DataFrame:
    """Return the training log of runs whose curve has a row per episode, as 0.1 imported them."""
    curves = curves.reindex(columns=[*RUN_KEY, *AXES, "train_return", "eval_return"])
    is_episode = curves["episode"] == curves.groupby(RUN_KEY).cumcount() + 1
    is_episode &= curves["train_return"].notna() & curves.pop("eval_return").isna()
    is_log = is_episode.groupby([curves[name] for name in RUN_KEY]).transform("all")
    return curves[is_log.astype(bool)].assign(per_episode=1.0, smoothed=0.0)


def _read_grids(study: Study) -> dict[str, Grid]:
    if study.is_imported:
        try:
            return _GRIDS_ADAPTER.validate_python(study.provenance.get("curve_grids", {}))
        except ValidationError as error:
            raise InputError(
                f"{study.path / PROVENANCE_FILE}: curve_grids is invalid"
                f" ({error.errors()[0]['msg']}); restore or remove that key"
            ) from None
    return {
        env: Grid(
            axis="step" if setup.budget.steps else "episode",
            budget=setup.budget.amount,
            points=study.manifest.evaluation.points,
            trained=True,
        )
        for env, setup in study.manifest.arms[0].setups.items()
    }


def _write_sorted_table(path: Path, table: pd.DataFrame, first_columns: list[str]) -> None:
    """Write `table`, with the column labels of the existing file at `path`."""
    labels = read_column_labels(path, RUN_KEY) if path.exists() else {}
    columns = list(dict.fromkeys([*RUN_KEY, *first_columns, *table.columns]))
    table = table.reindex(columns=columns)
    table = table.sort_values([*RUN_KEY, *(axis for axis in AXES if axis in table)], kind="stable")
    write_table(path, [labels.get(name, name) for name in columns], table.itertuples(index=False))


def _format_manifest(output_directory: Path, previous: Study | None, runs: pd.DataFrame) -> str:
    """Return study.yaml with the names, seeds and length of `runs` added to its content."""
    yaml, path = YAML(), output_directory / STUDY_FILE
    yaml.preserve_quotes, yaml.width = True, 2**16
    name = output_directory.resolve().name
    data: dict[str, Any] = {"name": name, "envs": [], "agent": {"kind": "imported"}, "arms": {}}
    known_envs, known_arms, known_seeds = [], [], []
    if previous:
        data = yaml.load(path)
        known_envs, known_arms, known_seeds = previous.envs, previous.arms, previous.manifest.seeds
    if isinstance(data["envs"], str):
        data["envs"] = [data["envs"]]
    for env in runs["env"][~runs["env"].isin(known_envs)].unique():
        if isinstance(data["envs"], list):
            data["envs"].append(env)
        else:
            data["envs"][env] = {}
    if previous and not data.get("arms"):
        data["arms"] = {arm.name: {} for arm in previous.manifest.arms if not arm.levels}
    data["arms"].update({arm: {} for arm in runs["arm"].unique() if arm not in known_arms})
    seeds = sorted({*known_seeds, *runs["seed"].tolist()})
    if seeds != sorted(known_seeds):
        data["seeds"] = yaml.seq(seeds)
        data["seeds"].fa.set_flow_style()
    lengths = runs.reindex(columns=["steps", "episodes"]).max().dropna()
    budget = data.setdefault("budget", {})
    unit = previous.manifest.budget.unit if previous else next(iter(lengths.index), "steps")
    budget[unit] = max(budget.get(unit, 1), int(lengths.get(unit, 1)))
    text = io.StringIO()
    yaml.dump(data, text)
    build_manifest(*parse_file_content(text.getvalue().encode(), path))  # validates names
    return text.getvalue()
