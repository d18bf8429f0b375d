"""Checks that DQN's settings fit the task and the members that a subclass overrides."""

from collections.abc import Callable

from qablate.agents.common.action_grid import MAX_CELLS, count_cells
from qablate.agents.dqn.settings import DQNSettings
from qablate.errors import SettingError
from qablate.task import Task

# The settings that would have no effect, by the member whose override replaces them.
_REPLACED_SETTINGS = {
    "head_type": ("distribution",),
    "compute_q_values": ("distribution",),
    "target_type": ("double", "munchausen", "policy_evaluation"),
}


def validate_task(settings: DQNSettings, task: Task) -> None:
    if task.parameter_size and not settings.bins:
        raise SettingError(
            "kind",
            "dqn requires discrete actions, but this task's actions have parameter_sizes="
            f"{list(task.parameter_sizes)}; use `kind: pdqn`, or discretize with `bins: 5`",
        )
    if settings.bins and not task.parameter_size:
        raise SettingError(
            "bins", f"must be unset because this task has no parameters, got {settings.bins}"
        )
    if (cell_count := count_cells(task, settings.bins)) > MAX_CELLS:
        raise SettingError(
            "bins" if settings.bins else "kind",
            f"dqn supports at most {MAX_CELLS:,} discrete actions, got {cell_count:,}; "
            "use fewer bins, or `kind: pdqn`",
        )
    if settings.policy_evaluation and task.evaluated_policy is None:
        raise SettingError(
            "policy_evaluation", "must be false because this task has no policy to evaluate"
        )


def validate_overrides(
    settings: DQNSettings, class_name: str, is_overridden: Callable[[str], bool]
) -> None:
    for member in filter(is_overridden, _REPLACED_SETTINGS):
        for name in _REPLACED_SETTINGS[member]:
            if value := getattr(settings, name):
                raise SettingError(
                    name,
                    f"must be unset because {class_name} overrides {member}, got "
                    f"{str(value).lower()}",
                )
    if is_overridden("loss") and settings.distribution == "categorical":
        raise SettingError(
            "distribution",
            f"must be quantile or null because {class_name} overrides loss, got categorical, whose "
            "loss is the cross-entropy; set head_type to change that loss",
        )
