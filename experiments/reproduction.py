"""Retrains runs of a result directory, to check that the current code reproduces their rows."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from tempfile import TemporaryDirectory
from typing import Any, Literal

from qablate.agents.engine.modes import select_mode
from qablate.analysis.data.study import StrPath, Study, load
from qablate.analysis.inference.agreement import Agreement, compare_studies
from qablate.analysis.inference.statistics import MIN_RUNS
from qablate.analysis.reporting.terminal import print_agreements, print_message
from qablate.errors import InputError
from qablate.experiments.inputs.fingerprint import get_library_versions
from qablate.experiments.runner import run_manifest
from qablate.experiments.study_loader import validate_arguments
from qablate.experiments.system_info import get_hardware_name, get_system_name
from qablate.manifest.loader import Manifest, read_manifest
from qablate.result_format import PROVENANCE_FILE, RUN_KEY, read_run_provenance


def reproduce(
    directory: StrPath,
    *,
    seeds: int | str | Sequence[int] | None = None,
    arms: Sequence[str] | None = None,
    envs: Sequence[str] | None = None,
    workers: int | None = None,
    device: Literal["cpu", "cuda"] = "cpu",
    eager: bool = False,
) -> list[Agreement]:
    """Retrain stored runs in a temporary directory, and compare the rows.

    If the processor, system, mode, release and library versions match the stored ones, the rows
    must be identical. Otherwise, and always on CUDA, the scores are tested for a shift. This
    imports the modules that the study names.

    Args:
        directory: A result directory. It is not modified.
        seeds: The stored seeds to retrain: a count, a range such as "0..4", or a list. Defaults to
            the first seed for an exact comparison, and to the first five for a statistical one.
        arms: The arms to retrain. Defaults to all.
        envs: The environments to retrain. Defaults to all.
        workers: The number of worker processes; 0 trains in this process.
        device: "cpu" or "cuda".
        eager: Train without compiling. Implied on the CPU if the stored runs were trained eagerly.

    Returns:
        One Agreement per environment and arm.

    Raises:
        InputError: `directory` was not written by `run`, or lacks a requested run.
        RunsFailed: A retrained run raised an exception.
    """
    validate_arguments(workers=workers, device=device, eager=eager)
    stored = load(directory).select(envs, arms)
    if not (provenance := read_run_provenance(stored.path)):
        raise InputError(
            f"{stored.path} has no valid {PROVENANCE_FILE}; expected a result directory "
            "written by qablate run"
        )
    eager = eager or (provenance["mode"] == "eager" and device == "cpu")
    differences = _list_platform_differences(provenance, select_mode(device, eager))
    if seeds is None:
        seeds = stored.manifest.seeds[: MIN_RUNS if differences else 1]
    manifest = _restrict_manifest(read_manifest(stored.manifest.source.path, seeds=seeds), stored)

    _print_header(stored, differences)
    with TemporaryDirectory(prefix="qablate-") as temp_path:
        run_manifest(
            manifest, temp_path, workers=workers, device=device, eager=eager, keep_results=False
        )
        retrained = load(temp_path).select(stored.envs, stored.arms)
        _clear_final_only_curves(stored, retrained)
        agreements = compare_studies(stored, retrained, exactly=not differences)
    print_agreements(agreements)
    if not all(row.agrees for row in agreements) and _has_code_changed(stored, retrained):
        print_message("The source code of these runs has changed since they were stored.")
    return agreements


def _list_platform_differences(provenance: dict[str, Any], mode: str) -> list[str]:
    """Return the reasons why retraining here in `mode` may not be bitwise identical."""
    processors = {arm["processor"] for arm in provenance["arms"]} - {""}
    properties = {  # name: (stored values, current value)
        "processor": (processors, get_hardware_name(mode)),
        "system": ({launch["system"] for launch in provenance["launches"]}, get_system_name()),
        "qablate": ({launch["qablate"] for launch in provenance["launches"]}, version("qablate")),
        "mode": ({provenance["mode"]}, mode),
    }
    for name, library_version in get_library_versions().items():
        properties[name] = ({provenance["libraries"].get(name, "unknown")}, library_version)
    differences = [
        f"{name} was {'; '.join(sorted(stored_values))}, and is {current_value}"
        for name, (stored_values, current_value) in properties.items()
        if stored_values - {current_value}
    ]
    if mode == "cuda" and not differences:
        return ["CUDA training is not bitwise reproducible"]
    return differences


def _restrict_manifest(manifest: Manifest, stored: Study) -> Manifest:
    """Keep the environments and arms of `stored`, which must have a run for every seed."""
    for env in stored.envs:
        for arm in stored.arms:
            if missing_seeds := set(manifest.seeds).difference(stored.get_runs(env, arm)["seed"]):
                raise InputError(
                    f"{stored.path} has no run of {arm} on {env} with seed {min(missing_seeds)};"
                    " select stored runs with --seeds, --arm and --env"
                )
    return replace(
        manifest,
        envs={name: manifest.envs[name] for name in stored.envs},
        arms=[arm for arm in manifest.arms if arm.name in stored.arms],
    )


def _clear_final_only_curves(stored: Study, retrained: Study) -> None:
    """Empty the retrained curve of each column that `evaluate` added to a stored run."""
    if all(launch.get("command") != "evaluate" for launch in stored.provenance["launches"]):
        return
    has_curve = stored.curves.set_index(RUN_KEY).notna().groupby(RUN_KEY).any()
    has_curve = has_curve.reindex(retrained.curves.set_index(RUN_KEY).index, fill_value=True)
    for column in has_curve.columns.intersection(retrained.curves.columns):
        retrained.curves[column] = retrained.curves[column].where(has_curve[column].to_numpy())


def _print_header(stored: Study, differences: list[str]) -> None:
    print_message()
    print_message(f"{stored.manifest.name}  {stored.path}")
    if not differences:
        print_message("Same platform: the rows must be identical.")
        return
    print_message("Comparing statistically, since:")
    for difference in differences:
        print_message(f"  {difference}")


def _has_code_changed(stored: Study, retrained: Study) -> bool:
    """Return False if the library versions differ, since they are part of the fingerprint."""
    stored_fingerprints, current_fingerprints = (
        {(arm["env"], arm["arm"], arm["source_fingerprint"]) for arm in study.provenance["arms"]}
        for study in (stored, retrained)
    )
    has_same_libraries = stored.provenance["libraries"] == retrained.provenance["libraries"]
    return has_same_libraries and not current_fingerprints <= stored_fingerprints
