"""Loading a result directory. Only YAML, JSON and CSV are read, so no code in it is executed."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from qablate.analysis.data.analyses import (
    Analysis,
    format_seed_counts,
    list_analyses,
    plan_analyses,
)
from qablate.analysis.data.study_tables import read_curves, read_details_table, read_runs
from qablate.analysis.formatting import format_count, format_range
from qablate.errors import InputError, suggest_name
from qablate.manifest.diagnostics import format_value
from qablate.manifest.loader import Manifest, read_manifest
from qablate.result_format import (
    ARCHIVE_DIRECTORY,
    RUN_KEY,
    STUDY_FILE,
    get_details_file,
    read_provenance,
)

type StrPath = str | os.PathLike[str]

_MIN_LENGTH_RATIO = 0.95  # of the shortest run to the longest, for their scores to be comparable


@dataclass(frozen=True, eq=False)
class Study:
    """A loaded result directory. Its tables omit the factors' columns.

    Attributes:
        path: The result directory.
        manifest: The content of study.yaml.
        envs: The names of the selected environments, in display order.
        arms: The names of the selected arms, in display order.
        runs: runs.csv sorted by env, arm and seed, with an added column `diverged` of 0 or 1.
        provenance: The content of provenance.json, or {} if the file does not exist.
    """

    path: Path
    manifest: Manifest
    envs: list[str]
    arms: list[str]
    runs: pd.DataFrame
    provenance: dict[str, Any]
    # Set by `select_analysis`: the unrestricted study, and the analysis that limits the seeds.
    _parent: Study | None = field(default=None, repr=False)
    _selected_analysis: Analysis | None = field(default=None, repr=False)

    @cached_property
    def curves(self) -> pd.DataFrame:
        """curves.csv sorted by env, arm, seed and step. It is read on first access."""
        if self._parent:
            return self._parent.curves.merge(self.runs[RUN_KEY])
        return read_curves(self.path, self.manifest, self.runs, self.is_imported)

    def read_details(self, name: str) -> pd.DataFrame | None:
        """Return the table details/NAME.csv, or None if it does not exist."""
        if not isinstance(name, str):
            raise InputError(f"name must be a string, got {format_value(name)}")
        path = self.path / get_details_file(name)
        return read_details_table(path, self.manifest, self.runs) if path.exists() else None

    def get_runs(self, env: str, arm: str) -> pd.DataFrame:
        return self.runs.iloc[self._run_indices.get((env, arm), [])]

    def get_curves(self, env: str, arm: str) -> pd.DataFrame:
        return self.curves.iloc[self._curve_indices.get((env, arm), [])]

    def count_missing_runs(self, env: str, arm: str) -> int:
        """Return the number of planned seeds that have no row in `runs`.

        An arm with exactly the seeds of an interim analysis lacks none, since it can stop there.
        """
        if self.is_imported:
            return 0
        seeds = set(self.get_runs(env, arm)["seed"]).intersection(self.manifest.seeds)
        analysis = self._selected_analysis or next(
            a for a in self.analyses if seeds.issubset(self.manifest.seeds[: a.seed_count])
        )
        return analysis.seed_count - len(seeds)

    @cached_property
    def analyses(self) -> list[Analysis]:
        """The planned analyses. An imported study has only the final one."""
        if self.is_imported:
            return plan_analyses([], len(self.manifest.seeds))
        return list_analyses(self.manifest)

    @property
    def analysis(self) -> Analysis:
        """The analysis that `select_analysis` selected, or else the final one."""
        return self._selected_analysis or self.analyses[-1]

    @property
    def has_interim_analyses(self) -> bool:
        return len(self.analyses) > 1

    @property
    def is_imported(self) -> bool:
        """Whether `qablate import` wrote the study. If so, arms can differ in seeds and length."""
        return "imported" in self.provenance

    @cached_property
    def is_partial(self) -> bool:
        return any(self.count_missing_runs(env, arm) for env in self.envs for arm in self.arms)

    @property
    def budget_summary(self) -> str:
        """The budget of a run as text, such as "1,000 steps"."""
        budgets = [setup.budget for arm in self.manifest.arms for setup in arm.setups.values()]
        return " or ".join(dict.fromkeys(f"{budget.amount:,} {budget.unit}" for budget in budgets))

    @property
    def size_summary(self) -> str:
        """The numbers of arms, environments and seeds, and the budget, as text."""
        arms = format_count(len(self.arms), "arm")
        if self.is_imported:
            return f"{format_count(len(self.runs), 'run')} of {arms}, imported"
        envs = format_count(len(self.envs), "environment")
        seeds = format_count(len(self.manifest.seeds), "seed")
        if self.has_interim_analyses and len(self.runs):
            seeds = f"{format_range([*map(len, self._run_indices.values())])} of {seeds}"
        return f"{arms}, {envs}, {seeds}; {self.budget_summary} per run"

    @property
    def interim_note(self) -> str:
        return (
            f"Claims are tested at {format_seed_counts(self.analyses)}, and an arm stops once"
            " its claims are decided. Intervals of differences allow for this; those of single"
            " arms' means do not."
        )

    @cached_property
    def notes(self) -> list[str]:
        """Warnings about early stopping, and missing, unplanned, incomparable and diverged runs."""
        finished_count = int(self.runs["seed"].isin(self.manifest.seeds).sum())
        notes = []
        if self.is_partial:
            planned_count = finished_count + sum(
                self.count_missing_runs(env, arm) for env in self.envs for arm in self.arms
            )
            planned_runs = format_count(planned_count, "planned run")
            notes.append(f"Partial study: {finished_count:,} of {planned_runs} finished.")
        if self.has_interim_analyses:
            notes.append(self.interim_note)
        if extra_count := len(self.runs) - finished_count:
            extra_runs = format_count(extra_count, "run")
            notes.append(f"Includes {extra_runs} on seeds that {STUDY_FILE} does not list.")
        if self.is_imported and self._has_unequal_lengths():
            notes.append(
                "These imported runs differ in length, so their final scores are not comparable."
            )
        if diverged_count := int(self.runs["diverged"].sum()):
            notes.append(f"{diverged_count:,} of {format_count(len(self.runs), 'run')} diverged.")
        return notes

    def select(self, envs: Iterable[str] | None = None, arms: Iterable[str] | None = None) -> Study:
        """Return the study restricted to `envs` and `arms`, in that order. None selects all."""
        envs = _select_names("environment", envs, self.envs)
        arms = _select_names("arm", arms, self.arms)
        if (envs, arms) == (self.envs, self.arms):
            return self
        runs = self.runs[self.runs["env"].isin(envs) & self.runs["arm"].isin(arms)]
        return replace(self, envs=envs, arms=arms, runs=runs)

    def select_analysis(self, analysis: Analysis) -> Study:
        """Return the study restricted to the seeds of `analysis`, if it has interim analyses."""
        if not self.has_interim_analyses:
            return self
        runs = self.runs[self.runs["seed"].isin(self.manifest.seeds[: analysis.seed_count])]
        return replace(self, runs=runs, _parent=self, _selected_analysis=analysis)

    def select_common_seeds(
        self, envs: Sequence[str] | None = None, arms: Sequence[str] | None = None
    ) -> Study:
        """Select the last analysis that is complete for all `envs` and `arms`, or the first."""
        seed_sets = [
            set(self.get_runs(env, arm)["seed"])
            for env in envs or self.envs
            for arm in arms or self.arms
        ]
        common_seeds = set.intersection(*seed_sets)
        complete = [
            analysis
            for analysis in self.analyses
            if common_seeds.issuperset(self.manifest.seeds[: analysis.seed_count])
        ]
        return self.select_analysis(complete[-1] if complete else self.analyses[0])

    def _has_unequal_lengths(self) -> bool:
        """Return whether an environment's runs differ in length in every unit that all record."""
        for _, runs in self.runs[self.runs["diverged"] == 0].groupby("env"):
            lengths = runs.filter(["steps", "episodes"])
            lengths = lengths[~(lengths == 0).any(axis=1)]  # a scripted arm is not trained
            if lengths.isna().all(axis=None):  # a table of final scores has no lengths
                continue
            lengths = lengths.dropna(axis=1)
            if (lengths.min() < _MIN_LENGTH_RATIO * lengths.max()).all():
                return True
        return False

    @cached_property
    def _run_indices(self) -> dict[Any, Any]:
        return self.runs.groupby(["env", "arm"]).indices

    @cached_property
    def _curve_indices(self) -> dict[Any, Any]:
        return self.curves.groupby(["env", "arm"]).indices


def load(directory: StrPath | Study) -> Study:
    """Load a result directory, even if some of its runs are unfinished.

    Args:
        directory: A directory that contains study.yaml. A `Study` is returned unchanged.

    Returns:
        A `Study`. Its `runs` is a DataFrame with one row per finished run, and its `curves` has
        one row per evaluation point. Both have the columns env, arm and seed.

    Raises:
        InputError: If study.yaml is missing, a file is malformed, or the directory has a newer
            format version. Errors in curves.csv are raised on the first access to `curves`.
    """
    if isinstance(directory, Study):
        return directory
    if not isinstance(directory, str | os.PathLike):
        raise InputError(f"directory must be a path or a Study, got {format_value(directory)}")
    path = Path(directory).expanduser()
    if not (path / STUDY_FILE).is_file():
        raise InputError(f"{path} is not a result directory: it has no {STUDY_FILE}")
    provenance = read_provenance(path)
    return read_study(path, read_manifest(path / STUDY_FILE), provenance)


def read_study(path: Path, manifest: Manifest, provenance: dict[str, Any]) -> Study:
    """Return the study whose tables are in the directory `path`."""
    arms = [arm.name for arm in manifest.arms]
    return Study(path, manifest, list(manifest.envs), arms, read_runs(path, manifest), provenance)


def get_numeric_columns(table: pd.DataFrame) -> list[str]:
    return list(table.select_dtypes(float).columns)


def find_result_directories(directory: StrPath) -> list[Path]:
    """Return the result directories at or under `directory`, except hidden and archived ones."""
    if not Path(directory).is_dir():
        raise InputError(f"{directory} is not a directory")
    result_directories = []
    for parent, child_names, file_names in os.walk(directory):
        if STUDY_FILE in file_names:
            result_directories.append(Path(parent))
            child_names.clear()
        child_names[:] = sorted(name for name in child_names if not _is_hidden_or_archive(name))
    if not result_directories:
        raise InputError(
            f"{directory} contains no result directory: there is no {STUDY_FILE} in or under it"
        )
    return result_directories


def _is_hidden_or_archive(name: str) -> bool:
    return name.startswith(".") or ARCHIVE_DIRECTORY in name


def _select_names(noun: str, requested: Iterable[str] | None, known: list[str]) -> list[str]:
    if requested is None:
        return known
    is_single = isinstance(requested, str) or not isinstance(requested, Iterable)
    names: list[Any] = [requested] if is_single else list(requested)
    for name in names:
        if not isinstance(name, str):
            raise InputError(f"an {noun} must be selected by name, got {format_value(name)}")
        if name not in known:
            raise InputError(f"unknown {noun} {name!r}; {suggest_name(name, known)}")
    return list(dict.fromkeys(names)) or known
