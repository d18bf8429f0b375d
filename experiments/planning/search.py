"""Generates the trials of a grid or random search."""

import itertools
import json
import math
import random
from typing import Any

from qablate.errors import InputError, suggest_name
from qablate.manifest.ablation import is_ablated_setting
from qablate.manifest.arms import MAX_SETUPS
from qablate.manifest.diagnostics import KeyPath
from qablate.manifest.field_types import MAX_SEED
from qablate.manifest.loader import Manifest
from qablate.manifest.tuning_schema import Range, Tuning

type Trial = dict[str, Any]  # values by dotted key
type Domain = list[Any] | Range
type SearchSpace = dict[str, Domain]

_BASELINE_KINDS = ("scripted", "random")
_MAX_SAMPLES_PER_TRIAL = 100  # bounds the rejection of duplicates


def generate_trials(manifest: Manifest, tuning: Tuning) -> dict[str, list[Trial]]:
    """Return equally many trials for each tuned arm. Arms with equal spaces get equal trials."""
    arms = [arm.name for arm in manifest.arms]
    for arm in tuning.arms.keys() - set(arms):
        message = f"is not among arms; {suggest_name(arm, arms)}"
        raise manifest.source.create_error(("tune", "arms", arm), message)
    generate = _enumerate_grid if tuning.search == "grid" else _sample_trials
    trials_by_arm = {}
    baselines = _list_baselines(manifest)
    for arm in arms:
        if arm in baselines and all(domain is None for domain in tuning.arms.get(arm, {}).values()):
            continue
        space = _resolve_space(manifest, tuning, arm, {} if arm in baselines else tuning.space)
        with manifest.source.add_error_location(("tune",)):
            trials_by_arm[arm] = generate(space, tuning, arm)
    if len(set(map(len, trials_by_arm.values()))) > 1:
        sizes = ", ".join(f"{arm}: {len(trials)}" for arm, trials in trials_by_arm.items())
        message = f"every arm must have the same number of trials, but the grids differ ({sizes})"
        raise manifest.source.create_error(("tune", "arms"), message)
    return trials_by_arm


def select_finalist_seeds(manifest: Manifest, tuning: Tuning) -> list[int]:
    """The default is twice as many seeds as the search has: the next unused ones after them."""
    used_seeds = {*tuning.seeds, *manifest.seeds}
    candidates = (seed % (MAX_SEED + 1) for seed in itertools.count(max(tuning.seeds)))
    unused_seeds = (seed for seed in candidates if seed not in used_seeds)
    return tuning.finalist_seeds or list(itertools.islice(unused_seeds, 2 * len(tuning.seeds)))


def find_space_key(tuning: Tuning, arm: str, setting: str) -> KeyPath:
    """Return the manifest key that defines the domain of `setting` for `arm`."""
    if setting in tuning.arms.get(arm, ()):
        return "tune", "arms", arm, setting
    return "tune", "space", setting


def _list_baselines(manifest: Manifest) -> list[str]:
    """Return the arms that do not learn, to which `space` does not apply, unless all are such."""
    baselines = [
        arm.name
        for arm in manifest.arms
        if all(setup.agent.get("kind") in _BASELINE_KINDS for setup in arm.setups.values())
    ]
    return baselines if len(baselines) < len(manifest.arms) else []


def _resolve_space(
    manifest: Manifest, tuning: Tuning, arm: str, shared: SearchSpace
) -> SearchSpace:
    merged = shared | tuning.arms.get(arm, {})
    space = {setting: domain for setting, domain in merged.items() if domain is not None}
    if not space:
        raise manifest.source.create_error(("tune",), f"the search space of arm {arm} is empty")
    for setting in space:
        with manifest.source.add_error_location(find_space_key(tuning, arm, setting)):
            _validate_tunable(manifest, setting)
            ablate = manifest.document.ablate
            if any(is_ablated_setting(ablate, arm, env, setting) for env in manifest.envs):
                raise InputError(
                    f"ablate sets it for {arm}, so it cannot be tuned there; exclude it with "
                    f"tune.arms: {{{arm}: {{{setting}: null}}}}"
                )
    return space


def _validate_tunable(manifest: Manifest, setting: str) -> None:
    if setting.startswith("agent."):
        raise InputError(f"omit the `agent.` prefix; expected {setting.removeprefix('agent.')}")
    if setting.partition(".")[0] in ("kind", "env", "budget"):
        raise InputError("only agent settings can be tuned, not kind, env or budget")
    for factor in manifest.factors:
        if f"{setting}.".startswith(f"{factor}.") or factor.startswith(f"{setting}."):
            raise InputError(f"{factor} is a factor of the study, so it cannot also be tuned")


def _enumerate_grid(space: SearchSpace, tuning: Tuning, arm: str) -> list[Trial]:
    axes = []
    for setting, domain in space.items():
        if not isinstance(axis := _discretize(domain), list):
            raise InputError(f"the range of {setting} for arm {arm} needs `points` in a grid")
        axes.append(axis)
    size = math.prod(map(len, axes))
    if size > MAX_SETUPS or tuning.trials not in (None, size):
        limit = f"trials is {tuning.trials}" if tuning.trials else f"the limit is {MAX_SETUPS:,}"
        raise InputError(
            f"for arm {arm}, the grid has {size:,} points but {limit}; "
            "resize it, or use search: random"
        )
    return [dict(zip(space, point, strict=True)) for point in itertools.product(*axes)]


def _sample_trials(space: SearchSpace, tuning: Tuning, arm: str) -> list[Trial]:
    """Sample `tuning.trials` distinct trials.

    Each setting has its own RNG, so raising `trials` only appends to the list, and the order of
    the settings has no effect.
    """
    assert tuning.trials
    rngs = {setting: random.Random(f"{tuning.search_seed} {setting}") for setting in space}
    space = {setting: _discretize(domain) for setting, domain in space.items()}
    trials: dict[str, Trial] = {}
    for _ in range(_MAX_SAMPLES_PER_TRIAL * tuning.trials):
        trial = {setting: _sample_value(space[setting], rngs[setting]) for setting in space}
        trials.setdefault(json.dumps(trial), trial)
        if len(trials) == tuning.trials:
            return list(trials.values())
    raise InputError(
        f"for arm {arm}, the space has {len(trials):,} points, too few for {tuning.trials:,} trials"
    )


def _discretize(domain: Domain) -> Domain:
    """Expand a Range with `points` to its distinct values. Any other domain is unchanged."""
    if isinstance(domain, list) or not domain.points:
        return domain
    fractions = (index / (domain.points - 1) for index in range(domain.points))
    return list(dict.fromkeys(_interpolate(domain, fraction) for fraction in fractions))


def _sample_value(domain: Domain, rng: random.Random) -> Any:
    fraction = rng.random()
    if isinstance(domain, list):
        return domain[int(fraction * len(domain))]
    return _interpolate(domain, fraction)


def _interpolate(domain: Range, fraction: float) -> float:
    """Return the value at `fraction` of the range, rounded to about 1/1000 of its width or less."""
    low, high = domain.bounds
    if fraction in (0, 1):
        value = high if fraction else low
    else:
        value = low * (high / low) ** fraction if domain.log else low + (high - low) * fraction
        digits = 3 + max(0, round(math.log10(max(-low, high) / (high - low))))
        value = value if domain.integer else min(max(float(f"{value:.{digits}g}"), low), high)
    return round(value) if domain.integer else value
