"""The `leakage` probe: how much each Q-value depends on the parameters of other actions.

Every metric treats the critic as a black box, so no architecture is assumed to be free of leakage.
Bester, James and Konidaris (2019) describe the effect and plot the parameter sweep.

`owner_mask` [K, P] is True where action k uses parameter j, which other actions may use too.
`valid_actions` [B, K] are the states' action masks. The Q-value of an invalid action is never
trained or compared, so every metric omits it.
"""

import math
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from qablate.agents.base import Agent
from qablate.agents.common.value_functions import HasValueFunctions, ValueFunctions
from qablate.envs.base import BatchedEnv
from qablate.experiments.probes.base import Measurement, Probe, Snapshot
from qablate.experiments.probes.sampling import (
    INPUT_COPY_COUNT,
    compute_input_bytes,
    gather_action_masks,
    gather_states,
    get_value_functions,
    sample_indices,
    to_float_tensor,
)
from qablate.settings import Settings
from qablate.task import Floats, Ints, Mask

SWEEP_GRID = np.linspace(-1, 1, 11)
STATES_PER_SWEEP = 4  # one state in this many is swept, since each grid point is a critic input
MAX_DETAIL_ACTIONS = 4  # the size of details/sweep.csv is quadratic in this


class LeakageSettings(Settings):
    states: int = Field(64, ge=1, le=4096, description="States sampled per evaluation point.")
    final_states: int = Field(
        1024, ge=1, le=4096, description="States sampled at the final evaluation."
    )


class LeakageProbe(Probe[LeakageSettings]):
    settings_type = LeakageSettings
    columns = (
        "leakage",
        "leakage_size",
        "leakage_sweep",
        "order_flips",
        "false_gradient",
        "false_gradient_angle",
    )

    def applies(self, agent_type: type[Agent[Any]], environment: BatchedEnv) -> bool:
        return issubclass(agent_type, HasValueFunctions) and environment.task.parameter_size > 0

    def estimate_peak_bytes(
        self, environment: BatchedEnv, episode_steps: float, gamma: float
    ) -> int:
        task, state_count = environment.task, max(self.settings.states, self.settings.final_states)
        jacobian_batch_size = task.actions * min(state_count, _compute_chunk_size(task.actions))
        sweep_batch_size = len(SWEEP_GRID) * math.ceil(state_count / STATES_PER_SWEEP)
        # A multi-pass critic copies each input for every action.
        copy_factor = 1 + task.actions / INPUT_COPY_COUNT
        input_count = max(jacobian_batch_size, sweep_batch_size) * copy_factor
        return compute_input_bytes(round(input_count), task)

    def measure(self, snapshot: Snapshot) -> Measurement:
        task, value_functions = snapshot.environment.task, get_value_functions(snapshot)
        owner_mask = task.parameter_usage
        rng = np.random.default_rng(snapshot.seed)
        step_count = sum(len(episode.rewards) for episode in snapshot.episodes)
        max_states = self.settings.final_states if snapshot.final else self.settings.states
        step_indices = sample_indices(step_count, max_states, rng)
        states = gather_states(snapshot.episodes, step_indices)
        valid_actions = gather_action_masks(snapshot.episodes, step_indices, task.actions)
        with torch.no_grad():
            parameters = value_functions.parameters(states)

        jacobian = _compute_jacobian(value_functions, states, parameters, task.actions)
        jacobian[~valid_actions] = 0
        swept = slice(math.ceil(len(states) / STATES_PER_SWEEP))
        metrics = (
            *_measure_gradient_leakage(jacobian, owner_mask),
            _measure_sweep_leakage(
                value_functions,
                states[swept],
                parameters[swept],
                valid_actions[swept],
                owner_mask,
                rng,
            ),
            _measure_order_flips(
                value_functions, states, parameters, valid_actions, owner_mask, rng
            ),
            *_measure_false_gradient(jacobian, owner_mask),
        )
        values = dict(zip(self.columns, metrics, strict=True))
        if not snapshot.final:
            return Measurement(values)
        initial_state = to_float_tensor(snapshot.episodes[0].observations[:1])
        initial_mask = gather_action_masks(snapshot.episodes, np.zeros(1, np.int64), task.actions)
        owners = np.where(owner_mask.any(0), owner_mask.argmax(0), -1)
        details = {
            "jacobian": _build_jacobian_details(jacobian, owners),
            "sweep": _build_sweep_details(value_functions, initial_state, initial_mask[0], owners),
        }
        if task.parameter_indices:
            for table in details.values():
                table["used"] = owner_mask[table["action"], table["parameter"]]
        return Measurement(values, details)


def _compute_chunk_size(action_count: int) -> int:
    """Return the states per Jacobian chunk. Each has K copies, of up to K critic passes each."""
    return max(1, 16384 // action_count**2)


def _compute_jacobian(
    value_functions: ValueFunctions, states: Tensor, parameters: Tensor, action_count: int
) -> Floats:
    """Return dQ_k/dx_j as [B, K, P]. Copy k of a state yields Q_k, for a single backward pass."""
    chunk_size = _compute_chunk_size(action_count)
    chunks = zip(states.split(chunk_size), parameters.split(chunk_size), strict=True)
    gradients: list[Tensor] = []
    for state_chunk, parameter_chunk in chunks:
        state_copies = state_chunk.repeat_interleave(action_count, 0)
        parameter_copies = parameter_chunk.repeat_interleave(action_count, 0).requires_grad_()
        with torch.enable_grad():
            q_values = value_functions.q_values(state_copies, parameter_copies)
            q_sum = q_values.reshape(-1, action_count, action_count).diagonal(dim1=1, dim2=2).sum()
            # The zero term makes a critic that ignores its parameters differentiable too.
            gradients += torch.autograd.grad(q_sum + 0 * parameter_copies.sum(), parameter_copies)
    return torch.cat(gradients).reshape(len(states), action_count, -1).double().numpy()


def _measure_gradient_leakage(jacobian: Floats, owner_mask: Mask) -> tuple[float, float]:
    """Return the absolute gradient on other actions' parameters: as a fraction, and per Q-value."""
    magnitudes = np.abs(jacobian).mean(0)
    leaked, total = float(magnitudes[~owner_mask].sum()), float(magnitudes.sum())
    return leaked / total if total > 0 else math.nan, leaked / len(owner_mask)


def _measure_false_gradient(jacobian: Floats, owner_mask: Mask) -> tuple[float, float]:
    """Measure what other actions' Q-values add to the gradient of the actor's objective, sum_k Q_k.

    Return the mean L2 norm of that term, and the mean angle in degrees between the gradients with
    and without it.
    """
    true_gradient = (jacobian * owner_mask).sum(1)  # [B, P]
    false_gradient = (jacobian * ~owner_mask).sum(1)
    mean_norm = float(np.linalg.norm(false_gradient, axis=1).mean())
    total_gradient = true_gradient + false_gradient
    is_nonzero = true_gradient.any(1) & total_gradient.any(1)
    if not is_nonzero.any():
        return mean_norm, math.nan
    true_direction, total_direction = (
        gradient / np.linalg.norm(gradient, axis=1)[:, None]
        for gradient in (true_gradient[is_nonzero], total_gradient[is_nonzero])
    )
    # Unlike the arc cosine of a dot product, this is exactly 0 for equal directions.
    angles = 2 * np.arctan2(
        np.linalg.norm(true_direction - total_direction, axis=1),
        np.linalg.norm(true_direction + total_direction, axis=1),
    )
    return mean_norm, math.degrees(angles.mean())


@torch.no_grad()
def _sweep_parameters(
    value_functions: ValueFunctions, states: Tensor, parameters: Tensor, swept_indices: Ints
) -> Floats:
    """Return Q-values [B, len(SWEEP_GRID), K], sweeping parameter `swept_indices[b]` in state b."""
    swept_parameters = np.repeat(parameters.numpy()[:, None], len(SWEEP_GRID), axis=1)
    swept_parameters[np.arange(len(swept_indices)), :, swept_indices] = SWEEP_GRID
    q_values = value_functions.q_values(
        states.repeat_interleave(len(SWEEP_GRID), 0),
        to_float_tensor(swept_parameters).flatten(0, 1),
    )
    return q_values.reshape(len(swept_indices), len(SWEEP_GRID), -1).double().numpy()


def _measure_sweep_leakage(
    value_functions: ValueFunctions,
    states: Tensor,
    parameters: Tensor,
    valid_actions: Mask,
    owner_mask: Mask,
    rng: np.random.Generator,
) -> float:
    """Return the mean range of a Q-value over a sweep of one parameter of another action."""
    action_count, parameter_count = owner_mask.shape
    if action_count < 2:
        return math.nan
    swept_indices, state_indices = _pair_with_states(rng.permutation(parameter_count), len(states))
    q_values = _sweep_parameters(
        value_functions, states[state_indices], parameters[state_indices], swept_indices
    )
    ranges = np.ptp(q_values, axis=1)[~owner_mask.T[swept_indices] & valid_actions[state_indices]]
    return float(ranges.mean()) if len(ranges) else math.nan


@torch.no_grad()
def _measure_order_flips(
    value_functions: ValueFunctions,
    states: Tensor,
    parameters: Tensor,
    valid_actions: Mask,
    owner_mask: Mask,
    rng: np.random.Generator,
) -> float:
    """Return how often two actions swap order when parameters that neither uses are resampled.

    The parameters that the same actions use are resampled together.
    """
    if len(owner_mask) < 3:
        return math.nan
    _, first_indices = np.unique(owner_mask, axis=1, return_index=True)
    group_users = owner_mask.T[np.sort(first_indices)]  # [groups, K]
    group_masks = (group_users[:, None] == owner_mask.T).all(2)  # [groups, P]
    groups, state_indices = _pair_with_states(rng.permutation(len(group_users)), len(states))
    states, parameters = states[state_indices], parameters[state_indices]
    resampled = np.where(
        group_masks[groups], rng.uniform(-1, 1, parameters.shape), parameters.numpy()
    )
    q_before = value_functions.q_values(states, parameters).numpy()
    q_after = value_functions.q_values(states, to_float_tensor(resampled)).numpy()
    flipped = (q_before[:, :, None] > q_before[:, None]) & (q_after[:, :, None] < q_after[:, None])
    is_compared = ~group_users[groups] & valid_actions[state_indices]
    flip_count = (flipped & is_compared[:, :, None] & is_compared[:, None]).sum()
    pair_count = sum(math.comb(count, 2) for count in is_compared.sum(1).tolist())
    return float(flip_count / pair_count) if pair_count else math.nan


def _pair_with_states(items: Ints, state_count: int) -> tuple[Ints, Ints]:
    """Return (items, state indices) that use every state, and all `items` equally often."""
    repeats = math.ceil(state_count / len(items))
    return np.tile(items, repeats), np.arange(repeats * len(items)) % state_count


def _build_jacobian_details(jacobian: Floats, owners: Ints) -> dict[str, Any]:
    magnitudes = np.abs(jacobian).mean(0)
    action_indices, parameter_indices = np.indices(magnitudes.shape).reshape(2, -1)
    return {
        "action": action_indices,
        "parameter": parameter_indices,
        "owner": owners[parameter_indices],
        "gradient": _round_values(magnitudes),
    }


def _build_sweep_details(
    value_functions: ValueFunctions, state: Tensor, is_valid: Mask, owners: Ints
) -> dict[str, Any]:
    """Sweep the first parameter of up to MAX_DETAIL_ACTIONS actions, in `state` [1, O]."""
    swept_owners, first_indices = np.unique(owners, return_index=True)
    swept_indices = first_indices[swept_owners >= 0][:MAX_DETAIL_ACTIONS]
    swept_owners = owners[swept_indices]
    states = state.expand(len(swept_indices), -1)
    with torch.no_grad():
        parameters = value_functions.parameters(states)
    q_values = _sweep_parameters(value_functions, states, parameters, swept_indices)
    actions = np.union1d(swept_owners, np.flatnonzero(is_valid)[:MAX_DETAIL_ACTIONS])
    actions = actions[is_valid[actions]]
    q_values = q_values[:, :, actions]
    sweep_indices, grid_indices, action_indices = np.indices(q_values.shape).reshape(3, -1)
    return {
        "parameter": swept_indices[sweep_indices],
        "owner": swept_owners[sweep_indices],
        "value": _round_values(SWEEP_GRID[grid_indices].round(6)),
        "action": actions[action_indices],
        "q": _round_values(q_values),
    }


def _round_values(values: Floats) -> list[float]:
    """Flatten to five significant digits, which is enough for plots and halves the file size."""
    return [float(f"{value:.5g}") for value in values.flat]
