"""The keys under which RL libraries log their metrics, whatever the file format."""

from collections.abc import Collection, Mapping
from pathlib import Path

import pandas as pd

from qablate.analysis.data.importing.sources import ImportOptions, LogSource
from qablate.errors import InputError, suggest_name

# Keys are normalized and in order of preference. They come from Stable-Baselines3, CleanRL,
# Tianshou, Dopamine, RLlib and qablate.
STEP_KEYS = ("time/total_timesteps", "global_step", "_step")
_SMOOTHED_KEYS = (
    "rollout/ep_rew_mean",
    "ray/tune/env_runners/episode_return_mean",
    "ray/tune/episode_reward_mean",
)
_METRIC_KEYS = {
    "train_return": (
        "train_return",
        "charts/episodic_return",
        "train/reward",
        "train/averagereturns",
        *_SMOOTHED_KEYS,
    ),
    "eval_return": ("eval_return", "eval/mean_reward", "test/reward", "eval/averagereturns"),
    "success": ("success", "eval/success_rate"),
    "loss": ("loss", "train/loss", "losses/td_loss"),
}
_ITERATION_KEYS = {"train/averagereturns", "eval/averagereturns"}  # Dopamine logs by iteration


class NoKnownKeyError(InputError):
    """A log has no return under a known key."""


def get_known_metric(key: str) -> str | None:
    return next((metric for metric, keys in _METRIC_KEYS.items() if key in keys), None)


def select_logged_keys(
    path: Path, logged_keys: Collection[str], options: ImportOptions, has_step_key: bool
) -> dict[str, str]:
    """Map columns to the `logged_keys` that `options.columns` names, or that are known."""
    requested = options.normalized_columns
    for column, key in requested.items():
        if key not in logged_keys:
            raise InputError(
                f"{path} has no key {key} for {column}; {suggest_name(key, logged_keys)}"
            )
    axis_keys = {"step": STEP_KEYS, "episode": ("time/episodes",)} if has_step_key else {}
    selected = {}
    for column, keys in (axis_keys | _METRIC_KEYS).items():
        if matches := [key for key in keys if key in logged_keys and key not in requested.values()]:
            selected[column] = matches[0]
    selected |= requested
    if has_step_key and selected.keys().isdisjoint(axis_keys):
        raise InputError(f"{path} has an unknown format; name its x-axis with --column step=KEY")
    if not requested and selected.keys() <= {*axis_keys, "loss"}:
        names = sorted(logged_keys)
        raise NoKnownKeyError(
            f"{path} has no return under a known key; select one, as in --column eval_return=KEY."
            f" Its keys are {', '.join(names[:30]) or '(none)'}{', ...' * (len(names) > 30)}"
        )
    return selected


def create_source(
    path: Path, rows: pd.DataFrame, keys: Mapping[str, str], log_type: str = "progress"
) -> LogSource:
    """Describe `rows`, whose columns were read from `keys`, the result of `select_logged_keys`."""
    counts_iterations = not _ITERATION_KEYS.isdisjoint(keys.values()) and "step" in rows
    renamed = [f"{key} as {column}" for column, key in keys.items() if key != column]
    return LogSource(
        path,
        rows.assign(step=rows["step"] + 1) if counts_iterations else rows,
        notes=[f"read {', '.join(renamed)}"] if renamed else [],
        log_type=log_type,
        is_smoothed=keys.get("train_return") in _SMOOTHED_KEYS,
        counts_iterations=counts_iterations,
    )
