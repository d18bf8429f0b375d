import numpy as np
import pytest

from qablate.envs.factory import make_batched_env
from qablate.errors import InputError
from tests.envs.rollouts import make_started_env, record_rollout, sample_actions, step_all


def test_decoys_are_assigned_round_robin_after_each_actions_real_parameters():
    task = make_batched_env("Goal-v0", {}, 1, decoys=4).task
    assert task.parameter_sizes == (4, 2, 2)
    assert task.parameter_low.tolist() == [0, -15, -1, -1, -7.01, -1, -7.01, -1]
    assert task.parameter_high.tolist() == [40, 15, 1, 1, 7.01, 1, 7.01, 1]


@pytest.mark.parametrize(
    ("env_id", "real_indices"),
    [("Platform-v0", [0, 3, 6]), ("Moving-v0", [0, 3]), ("tests.envs.toy_envs:Hybrid-v0", [0, 4])],
)
def test_decoys_do_not_affect_transitions(env_id, real_indices):
    unwrapped, wrapped = (
        make_started_env(env_id, [1, 2]),
        make_started_env(env_id, [1, 2], decoys=5),
    )
    rng = np.random.default_rng(0)
    for _ in range(50):
        action_indices, parameters = sample_actions(wrapped.task, 2, rng)
        expected = step_all(unwrapped, action_indices, parameters[:, real_indices])
        np.testing.assert_equal(step_all(wrapped, action_indices, parameters), expected)
        assert (wrapped.observations == unwrapped.observations).all()
    state, expected_rollout = wrapped.save(1), record_rollout(wrapped, 1, 20)
    assert wrapped.restore(0, state)
    assert record_rollout(wrapped, 0, 20) == expected_rollout


def test_a_discrete_task_cannot_have_decoys():
    with pytest.raises(InputError, match=r"decoys: must be 0 .* without action parameters, got 1"):
        make_batched_env("CartPole-v1", {}, 1, decoys=1)
