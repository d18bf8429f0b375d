"""Several result directories as one study, for figures and tables that compare them."""

import math
import os
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import pandas as pd

from qablate.analysis.data.analyses import Analysis
from qablate.analysis.data.study import StrPath, Study, load
from qablate.errors import InputError
from qablate.manifest.arms import Arm
from qablate.manifest.figure_options import FigureOptions
from qablate.manifest.loader import Manifest
from qablate.result_format import RUN_KEY

type Directories = StrPath | Study | Sequence[StrPath | Study]


class _Part(NamedTuple):
    study: Study
    arm_names: dict[str, str]  # the name of each of its arms in the combined study

    def rename_arms(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(arm=table["arm"].map(self.arm_names))


@dataclass(frozen=True, eq=False)
class CombinedStudy(Study):
    """`path` and the budget are those of the first part."""

    parts: Sequence[_Part] = ()

    @cached_property
    def curves(self) -> pd.DataFrame:
        tables = [part.rename_arms(part.study.curves) for part in self.parts]
        return pd.concat(tables).merge(self.runs[RUN_KEY])

    def read_details(self, name: str) -> pd.DataFrame | None:
        tables = [
            part.rename_arms(table)
            for part in self.parts
            if (table := part.study.read_details(name)) is not None
        ]
        return pd.concat(tables).merge(self.runs[RUN_KEY]) if tables else None

    def count_missing_runs(self, env: str, arm: str) -> int:
        return sum(
            study.count_missing_runs(env, original_name)
            for study, arm_names in self.parts
            for original_name, name in arm_names.items()
            if name == arm and env in study.envs
        )

    @property
    def has_interim_analyses(self) -> bool:
        return any(part.study.has_interim_analyses for part in self.parts)

    @property
    def interim_note(self) -> str:
        staged = [part.study for part in self.parts if part.study.has_interim_analyses]
        return " ".join(f"{study.path}: {study.interim_note}" for study in staged)

    def select_common_seeds(
        self, envs: Sequence[str] | None = None, arms: Sequence[str] | None = None
    ) -> Study:
        """Select an analysis in each part that has some of `envs` and `arms`.

        The product of their alpha fractions sums to 1 over all combinations of analyses, so an
        interval is valid wherever each part stopped.
        """
        if not self.has_interim_analyses:
            return self
        tables, fractions = [], []
        for part in self.parts:
            study = part.study
            part_envs = [env for env in envs or self.envs if env in study.envs]
            part_arms = [arm for arm, name in part.arm_names.items() if name in (arms or self.arms)]
            if part_envs and part_arms:
                study = study.select_common_seeds(part_envs, part_arms)
                fractions.append(study.analysis.alpha_fraction)
            tables.append(part.rename_arms(study.runs)[RUN_KEY])
        analysis = Analysis(1, len(self.manifest.seeds), math.prod(fractions))
        return replace(self, runs=self.runs.merge(pd.concat(tables)), _selected_analysis=analysis)


def load_combined(directories: Directories) -> Study:
    """Load one result directory, or several as one study. Environments are matched by name.

    If several directories have the same arm on the same environment, that arm is named
    `ARM (DIRECTORY)` in each.
    """
    if isinstance(directories, str) or not isinstance(directories, Iterable):
        return load(directories)
    studies = list(map(load, directories))
    if not studies:
        raise InputError("directory must be a path or a non-empty list of paths, got []")
    keys = [(study.path.resolve(), *study.envs, *study.arms) for study in studies]
    studies = list(dict(zip(keys, studies, strict=True)).values())
    if len(studies) == 1:
        return studies[0]
    _warn_about_different_envs(studies)
    parts = _name_arms(studies)
    manifest = _combine_manifests(parts)
    records = [
        record | {"arm": arm_names[record["arm"]]}
        for study, arm_names in parts
        for record in study.provenance.get("arms", [])
        if record.get("arm") in arm_names
    ]
    tables = [part.rename_arms(part.study.runs) for part in parts]
    runs = pd.concat([table for table in tables if len(table)] or tables, ignore_index=True)
    envs, arms = list(manifest.envs), [arm.name for arm in manifest.arms]
    return CombinedStudy(
        studies[0].path, manifest, envs, arms, runs, {"arms": records}, parts=parts
    )


def _name_arms(studies: Sequence[Study]) -> list[_Part]:
    counts = Counter((env, arm) for study in studies for env in study.envs for arm in study.arms)
    repeated_arms = {arm for (_, arm), count in counts.items() if count > 1}
    paths = [study.path.resolve() for study in studies]
    labels = [path.name for path in paths]
    if len(set(paths)) < len(paths):  # different selections of one directory
        labels = [f"{label} {number}" for number, label in enumerate(labels, 1)]
    elif len(set(labels)) < len(labels):
        labels = [path.relative_to(os.path.commonpath(paths)).as_posix() for path in paths]
    return [
        _Part(
            study, {arm: f"{arm} ({label})" if arm in repeated_arms else arm for arm in study.arms}
        )
        for study, label in zip(studies, labels, strict=True)
    ]


def _combine_manifests(parts: Sequence[_Part]) -> Manifest:
    """Keep what figures and tables read. Where manifests conflict, the earlier one prevails."""
    arms: dict[str, Arm] = {}
    envs = {env: study.manifest.envs[env] for study, _ in parts for env in study.envs}
    options = FigureOptions()
    score_ranges: dict[str, list[float]] = {}
    for study, arm_names in parts:
        for arm in study.manifest.arms:
            if name := arm_names.get(arm.name):
                setups = arms[name].setups if name in arms else {}
                arms[name] = Arm(name, {}, arm.setups | setups)
    for study, _ in reversed(parts):
        figures = study.manifest.document.figures
        shared = FigureOptions(
            names={key: name for key, name in figures.names.items() if key in arms | envs},
            colors={arm: color for arm, color in figures.colors.items() if arm in arms},
            **figures.model_dump(include={"labels", "bounds", "goals", "action_names"}),
        )
        options = options.merge(shared)
        score_ranges |= study.manifest.document.score_ranges
    name_counts = Counter(options.names.get(arm, arm) for arm in arms)
    names = {key: name for key, name in options.names.items() if name_counts[name] <= 1}
    options = options.model_copy(update={"names": names})  # a repeated name would be ambiguous
    manifests = [study.manifest for study, _ in parts]
    updates = {"figures": options, "score_ranges": score_ranges, "ablate": {}, "interim_seeds": []}
    return replace(
        manifests[0],
        envs=envs,
        seeds=sorted({seed for manifest in manifests for seed in manifest.seeds}),
        factors={},
        arms=list(arms.values()),
        claims=[claim for manifest in manifests for claim in manifest.claims],
        document=manifests[0].document.model_copy(update=updates),
    )


def _warn_about_different_envs(studies: Sequence[Study]) -> None:
    definitions: dict[str, object] = {}
    for study in [study for study in studies if not study.is_imported]:
        for env in study.envs:
            definition = study.manifest.envs[env].model_dump(
                include={"id", "kwargs", "wrappers", "max_steps", "decoys"}
            )
            if definitions.setdefault(env, definition) != definition:
                message = f"{env} has other settings in {study.path} than in an earlier directory"
                warnings.warn(message, stacklevel=4)
