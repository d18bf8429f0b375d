"""The finished runs of a result directory, as the sources of a re-evaluation.

A re-evaluated run is a copy under the fingerprint of the extended study, so `run` reuses it. If
the current code would not have trained the same run, the copy gets a fingerprint that no plan has.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from qablate.errors import InputError
from qablate.experiments.inputs.fingerprint import compute_json_digest
from qablate.experiments.plan import Condition, Lineage, Plan
from qablate.experiments.storage.result_directory import ResultDirectory, find_condition_directories
from qablate.experiments.storage.reuse import InputValidator
from qablate.experiments.storage.run_files import RunResult, read_result
from qablate.experiments.storage.training_settings import (
    find_changed_settings,
    flatten_sections,
    flatten_training_settings,
)
from qablate.manifest.loader import Manifest
from qablate.result_format import WEIGHTS_FILE, WORK_DIRECTORY


class StoredRun(NamedTuple):
    directory: Path
    result: RunResult
    arm_provenance: dict[str, Any]  # its entry of `arms` in provenance.json


type StoredRuns = dict[tuple[str, str], dict[int, StoredRun]]  # by environment and arm, and seed


def read_stored_runs(
    path: Path, provenance: Mapping[str, Any], run_keys: Iterable[tuple[str, str, int]]
) -> StoredRuns:
    """Read the runs with these (env, arm, seed). Raises InputError if one has no weights."""
    arms = {(arm["env"], arm["arm"]): arm for arm in provenance["arms"]}
    parents = find_condition_directories(path)
    stored_runs: StoredRuns = {}
    for env, arm, seed in run_keys:
        parent = parents.get(arms.get((env, arm), {}).get("fingerprint", ""))
        result = parent and read_result(parent / str(seed))
        if not (parent and result and (parent / str(seed) / WEIGHTS_FILE).exists()):
            raise InputError(
                f"{path} has no weights for {arm} on {env}, seed {seed}; they are stored in "
                f"{WORK_DIRECTORY}/ when a run finishes. Train the study into a new directory"
            )
        stored_run = StoredRun(parent / str(seed), result, arms[env, arm])
        stored_runs.setdefault((env, arm), {})[seed] = stored_run
    return stored_runs


def validate_same_training(
    path: Path, plan: Plan, stored_runs: StoredRuns, stored_manifest: Manifest
) -> None:
    """Raise InputError unless `plan` has all `stored_runs`, with the same settings and inputs."""
    conditions = {(condition.env, condition.arm): condition for condition in plan.conditions}
    stored_setups = {arm.name: arm.setups for arm in stored_manifest.arms}
    inputs = InputValidator(path)
    for (env, arm), runs in stored_runs.items():
        condition = conditions.get((env, arm))
        if condition is None or not runs.keys() <= set(plan.document["seeds"]):
            raise InputError(
                f"the manifest omits stored runs of {arm} on {env}; evaluate only adds columns"
            )
        old = next(iter(runs.values())).result.lineage.get("training_settings")
        new = condition.lineage["training_settings"]
        if old is None:  # An earlier release recorded the settings only in study.yaml.
            setup = stored_setups[arm][env]
            old = flatten_training_settings(setup, stored_manifest.evaluation, setup.agent)
            new = flatten_training_settings(
                condition.setup, plan.run_config.evaluation, condition.setup.agent
            )
            del old["env.action_mask"]
            # Such a run does not record its probes' settings, so it would keep their stale values.
            old |= flatten_sections(stored_manifest.probes, "probes.")
            new = new | flatten_sections(plan.run_config.probes, "probes.")
        for key in find_changed_settings(old, new):
            raise InputError(
                f"{key} is {new[key]!r}, but {arm} on {env} was trained with {old[key]!r}; "
                "evaluate only adds metrics, eval_variants and probes, so use qablate run instead"
            )
        if not all(inputs.are_current(condition, run.result.inputs) for run in runs.values()):
            raise InputError(
                f"{inputs.describe_changes()} Restore them to evaluate {arm} on {env}, or retrain "
                "it with qablate run"
            )


def is_current(condition: Condition, stored_runs: StoredRuns) -> bool:
    """Return whether the current code and mode would train the stored runs of `condition`."""
    return all(
        run.result.lineage.get("training_fingerprint") == condition.lineage["training_fingerprint"]
        for run in stored_runs.get((condition.env, condition.arm), {}).values()
    )


def open_reevaluation(path: Path, plan: Plan, stored_runs: StoredRuns) -> ResultDirectory:
    """Return the directory with one run per stored run, whose `source` is that run."""
    conditions = [
        condition
        if is_current(condition, stored_runs)
        else _derive_condition(condition, stored_runs)
        for condition in plan.conditions
    ]
    run_config = replace(plan.run_config, is_reevaluation=True, tensorboard=False)
    results = ResultDirectory(path, replace(plan, run_config=run_config, conditions=conditions))
    results.runs = [
        replace(run, source=stored_run.directory, source_amount=0)
        for run in results.runs
        if (stored_run := stored_runs.get((run.condition.env, run.condition.arm), {}).get(run.seed))
    ]
    return results


def _derive_condition(condition: Condition, stored_runs: StoredRuns) -> Condition:
    """Return `condition` with an identity that names the code which trained its stored runs."""
    _, result, arm = next(iter(stored_runs[condition.env, condition.arm].values()))
    training_fingerprint = result.lineage.get("training_fingerprint", arm["fingerprint"])
    lineage = Lineage(
        training_settings=condition.lineage["training_settings"],
        training_fingerprint=training_fingerprint,
        column_settings=condition.lineage["column_settings"],
        column_code=condition.lineage["column_code"],
    )
    return replace(
        condition,
        fingerprint=compute_json_digest([condition.fingerprint, training_fingerprint]),
        lineage=lineage,
        training_code_digest=arm["source_fingerprint"],
    )
