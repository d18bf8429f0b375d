"""The exploration kernel of P-DQN and PA-DDPG."""

from qablate.agents.common.actor import MASKED_SCORE
from qablate.agents.common.exploration import sample_valid_action
from qablate.agents.common.schedules import get_schedule_value
from qablate.agents.common.softmax import find_best_action
from qablate.agents.networks.action_parameters import NO_PARAMETER
from qablate.kernel import kernel
from qablate.rng import RngState, sample_normal, sample_unit
from qablate.task import Floats, Ints, Mask


@kernel
def apply_hybrid_exploration(
    rng_states: RngState,
    active: Mask,
    epsilon_table: Floats,
    counters: Ints,
    action_masks: Mask,
    explore_parameters: bool,
    noise_std: float,
    noise_memory: float,
    parameter_index_table: Ints,
    noise: Floats,
    action_indices: Ints,
    actor_outputs: Floats,
) -> None:
    """Apply epsilon-greedy exploration, then add noise to the selected action's parameters.

    A row of `actor_outputs` holds 0 or K action scores, followed by P scaled parameters. `noise`
    [S, P] is the state of an Ornstein-Uhlenbeck process, which advances for all parameters.
    """
    action_count, parameter_size = len(parameter_index_table), noise.shape[1]
    score_count = actor_outputs.shape[1] - parameter_size
    for lane in range(len(active)):
        if not active[lane]:
            continue
        rng_state = rng_states[lane]
        if sample_unit(rng_state) < get_schedule_value(epsilon_table, counters, lane):
            action_mask, scores = action_masks[lane], actor_outputs[lane, :score_count]
            for k in range(score_count):
                is_valid = len(action_mask) == 0 or action_mask[k]
                scores[k] = sample_unit(rng_state) if is_valid else MASKED_SCORE
            if score_count:
                action_indices[lane] = find_best_action(scores, action_mask)
            else:
                action_indices[lane] = sample_valid_action(rng_state, action_count, action_mask)
            if explore_parameters:
                for j in range(parameter_size):
                    actor_outputs[lane, score_count + j] = 2 * sample_unit(rng_state) - 1
        for j in range(parameter_size):
            noise[lane, j] = noise_memory * noise[lane, j] + noise_std * sample_normal(rng_state)
        for j in parameter_index_table[action_indices[lane]]:
            if j != NO_PARAMETER:
                actor_outputs[lane, score_count + j] += noise[lane, j]
