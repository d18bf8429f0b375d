"""The `exact` probe: learned against true Q-values, in every state of a task that is solved."""

from typing import Any

import numpy as np
import torch

from qablate.agents.base import Agent
from qablate.agents.common.value_functions import HasValueFunctions
from qablate.envs.base import BatchedEnv
from qablate.experiments.probes.base import Measurement, Probe, Snapshot
from qablate.experiments.probes.sampling import get_value_functions, to_float_tensor
from qablate.settings import Settings


class ExactProbe(Probe[Settings]):
    columns = ("q_error", "q_bias", "max_bias", "regret")

    def applies(self, agent_type: type[Agent[Any]], environment: BatchedEnv) -> bool:
        return issubclass(agent_type, HasValueFunctions) and environment.exact is not None

    def measure(self, snapshot: Snapshot) -> Measurement:
        task, solution = snapshot.environment.task, snapshot.environment.exact
        assert solution is not None
        value_functions, states = get_value_functions(snapshot), solution.observations
        with torch.no_grad():
            greedy_parameters = value_functions.parameters(to_float_tensor(states))
            q_tensor = value_functions.q_values(to_float_tensor(states), greedy_parameters)
        learned_q = q_tensor.double().numpy()
        fractions = (greedy_parameters.double().numpy().clip(-1, 1) + 1) / 2
        parameters = task.parameter_low + fractions * (task.parameter_high - task.parameter_low)

        gamma = value_functions.gamma
        true_q = solution.q_values(gamma, states, parameters, evaluated=value_functions.evaluated)
        optimal_values = solution.q_values(gamma, states).max(1)
        optimal_q = solution.q_values(gamma, states, parameters)
        metrics = (
            np.sqrt(np.mean((learned_q - true_q) ** 2)),
            np.mean(learned_q - true_q),
            np.mean(learned_q.max(1) - true_q.max(1)),
            np.mean(optimal_values - optimal_q[np.arange(len(states)), learned_q.argmax(1)]),
        )
        return Measurement(dict(zip(self.columns, map(float, metrics), strict=True)))
