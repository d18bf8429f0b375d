"""Builds the manifests that train the trials and the finalists of a search, one arm for each."""

from collections.abc import Collection
from dataclasses import replace

from qablate.experiments.planning.search import Trial, find_space_key, select_finalist_seeds
from qablate.manifest.arms import MAX_SETUPS, Arm, collect_arm_sections
from qablate.manifest.diagnostics import KeyPath
from qablate.manifest.loader import Manifest, build_manifest
from qablate.manifest.tuning_schema import Tuning

type _Candidates = dict[str, dict[str, dict[str, Trial]]]  # by arm, candidate name and environment

_STUDY_ONLY_KEYS = {
    "factors",
    "labels",
    "ablate",
    "claims",
    "interim_seeds",
    "keep_checkpoints",
    "figures",
    "profiles",
    "tune",
}


def format_trial_name(arm: str, number: int) -> str:
    return f"{arm} #{number}"


def format_finalist_name(arm: str, rank: int) -> str:
    return f"{arm} finalist {rank}"


def build_trial_manifest(
    manifest: Manifest, tuning: Tuning, trials_by_arm: dict[str, list[Trial]]
) -> Manifest:
    """Return the manifest of the search, in which a trial is the same on all environments."""
    if (setup_count := len(manifest.envs) * sum(map(len, trials_by_arm.values()))) > MAX_SETUPS:
        raise manifest.source.create_error(
            ("tune",),
            f"the number of trials over all arms and environments must be at most {MAX_SETUPS:,}, "
            f"got {setup_count:,}",
        )
    candidates = {
        arm: {
            format_trial_name(arm, number): dict.fromkeys(manifest.envs, trial)
            for number, trial in enumerate(trials, 1)
        }
        for arm, trials in trials_by_arm.items()
    }
    trial_manifest = _build_candidate_manifest(manifest, tuning, "tuning", tuning.seeds, candidates)
    _validate_distinct_arms(manifest, trial_manifest, trials_by_arm)
    return trial_manifest


def build_finalist_manifest(
    manifest: Manifest, tuning: Tuning, finalists: dict[tuple[str, str], list[Trial]]
) -> Manifest:
    """Return the manifest that trains `finalists`, which are by environment and arm, in rank order.

    An environment with fewer finalists than another repeats its last, whose runs are then shared.
    """
    candidates: _Candidates = {arm: {} for _, arm in finalists}
    for (env, arm), trials in finalists.items():
        for rank in range(1, max(len(finalists[other, arm]) for other in manifest.envs) + 1):
            trials_by_env = candidates[arm].setdefault(format_finalist_name(arm, rank), {})
            trials_by_env[env] = trials[:rank][-1]
    seeds = select_finalist_seeds(manifest, tuning)
    return _build_candidate_manifest(manifest, tuning, "finalists", seeds, candidates)


def _build_candidate_manifest(
    manifest: Manifest, tuning: Tuning, suffix: str, seeds: list[int], candidates: _Candidates
) -> Manifest:
    """Errors in the returned manifest are located at the corresponding keys of `manifest`."""
    sections = collect_arm_sections(manifest.document)
    arms, tuned, aliases = {}, {}, dict[KeyPath, KeyPath]()
    for arm in manifest.arms:
        kind = {key: level for key, level in arm.levels.items() if key == "kind"}
        levels = {key: level for key, level in arm.levels.items() if key != "kind"}
        for name, trials_by_env in candidates.get(arm.name, {}).items():
            aliases["arms", name], arms[name] = sections.get(arm.name, (("factors",), kind))
            tuned[name] = {env: levels | trial for env, trial in trials_by_env.items()}
            for env, trial in trials_by_env.items():
                for key in levels | trial:
                    aliases["tuned", name, env, key] = (
                        find_space_key(tuning, arm.name, key) if key in trial else ("factors", key)
                    )
    data = manifest.document.model_dump(exclude=_STUDY_ONLY_KEYS, exclude_none=True)
    data |= {"name": f"{manifest.name}-{suffix}", "seeds": seeds, "arms": arms, "tuned": tuned}
    built_manifest = build_manifest(data, replace(manifest.source, aliases=aliases))
    return replace(built_manifest, pickled_files=manifest.pickled_files)


def _validate_distinct_arms(
    manifest: Manifest, trial_manifest: Manifest, tuned_arms: Collection[str]
) -> None:
    """Reject two different arms of `manifest` whose first trials have identical settings."""
    arms = [arm for arm in manifest.arms if arm.name in tuned_arms]
    first_trials = trial_manifest.arms[:: len(trial_manifest.arms) // len(arms)]
    arms_by_settings: dict[str, Arm] = {}
    for arm, trial in zip(arms, first_trials, strict=True):
        key = repr([sorted(settings.items()) for settings in trial.settings.values()])
        other = arms_by_settings.setdefault(key, arm)
        if other.settings != arm.settings and not manifest.document.tuned:
            message = f"{other.name} and {arm.name} differ only in settings that would be tuned"
            raise manifest.source.create_error(("tune", "space"), message)
