"""The `initial_policy` setting: action parameters as a linear function of the raw observation."""

import numpy as np
from pydantic import NonNegativeInt

from qablate.agents.common.scaling import get_half_ranges, scale_parameters
from qablate.errors import SettingError
from qablate.settings import Settings
from qablate.task import Floats, Task


class LinearRule(Settings):
    constant: float = 0
    observations: dict[NonNegativeInt, float] = {}  # coefficients by observation index


InitialPolicy = list[list[float | LinearRule]]
"""One list per action, with one rule per parameter, in the task's units."""


def build_linear_policy(policy: InitialPolicy | None, task: Task) -> tuple[Floats, Floats]:
    """The weight [O, P] and bias [P]. A parameter without a rule is the midpoint of its range."""
    weight = np.zeros((task.observation_size, task.parameter_size))
    bias = (task.parameter_low + task.parameter_high) / 2
    if policy is None:
        return weight, bias
    rule_counts = [len(rules) for rules in policy]
    if len(rule_counts) != task.actions or np.greater(rule_counts, task.parameter_sizes).any():
        raise SettingError(
            "initial_policy",
            f"must have one list per action, with lengths of at most {list(task.parameter_sizes)}, "
            f"got lengths {rule_counts}",
        )
    rules_by_parameter: dict[int, LinearRule] = {}
    for indices, rules in zip(task.action_parameter_indices, policy, strict=True):
        for j, rule in zip(indices, rules, strict=False):
            rule = rule if isinstance(rule, LinearRule) else LinearRule(constant=rule)
            if (first_rule := rules_by_parameter.setdefault(j, rule)) != rule:
                raise SettingError(
                    "initial_policy",
                    f"must have the same rule for parameter {j} in each action that shares it, "
                    f"got ({first_rule}) and ({rule})",
                )
            if (max_index := max(rule.observations, default=0)) >= task.observation_size:
                raise SettingError(
                    "initial_policy",
                    f"observation indices must be in [0, {task.observation_size}), got {max_index}",
                )
            bias[j] = rule.constant
            weight[list(rule.observations), j] = list(rule.observations.values())
    return weight, bias


def build_scaled_linear_policy(policy: InitialPolicy | None, task: Task) -> tuple[Floats, Floats]:
    """Like `build_linear_policy`, with each parameter's range mapped to [-1, 1]."""
    weight, bias = build_linear_policy(policy, task)
    return weight / get_half_ranges(task), scale_parameters(bias, task)
