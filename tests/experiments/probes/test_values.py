import math

import numpy as np
import pytest
import torch

from qablate.experiments.probes.values import ValuesProbe, ValuesSettings
from tests.experiments.probes.snapshots import make_episode, make_snapshot


def run_probe(critic, episodes, **options):
    probe = ValuesProbe(ValuesSettings())
    return probe.measure(make_snapshot(critic, (0, 0), episodes, **options)).values


def make_constant_critic(value):
    return lambda states, parameters: torch.full((len(states), 2), value)


def make_play_function(reward_function):
    """Return `Snapshot.play` for a non-terminating task whose observation is the step index."""

    def play(count, steps):
        return [
            make_episode(range(steps), reward_function(np.arange(steps)), terminated=False)
        ] * count

    return play


def test_the_taken_actions_value_is_compared_with_the_discounted_return():
    def critic(states, parameters):
        return torch.cat([states + 1000, states], 1)

    episodes = [
        make_episode([10, 20, 30], [1, 2, 4], action_index=1),
        make_episode([40], [8], action_index=1),
    ]
    expected_return = (3 + 4 + 4 + 8) / 4
    assert run_probe(critic, episodes, gamma=0.5) == pytest.approx(
        {"q_estimate": 25, "q_actual": expected_return, "overestimation": 25 - expected_return}
    )


@pytest.mark.parametrize("estimate", [100.0, 130.0, 0.0])
def test_truncation_does_not_bias_overestimation_and_needs_no_rerun(estimate):
    truncated_episodes = make_play_function(np.ones_like)(3, 500)
    values = run_probe(make_constant_critic(estimate), truncated_episodes, gamma=0.99)
    assert values["q_actual"] == pytest.approx(100)
    assert values["overestimation"] == pytest.approx(estimate - 100, abs=1e-6)


@pytest.mark.parametrize(("time_limit", "final"), [(10, False), (60, True)])
def test_episodes_are_rerun_for_a_large_tail_weight_and_at_the_final_evaluation(time_limit, final):
    play = make_play_function(lambda step: step >= time_limit)  # reward 1 only after the time limit
    values = run_probe(
        make_constant_critic(0.0), play(5, time_limit), gamma=0.9, final=final, play=play
    )
    expected_return = np.mean([0.9 ** (time_limit - step) * 10 for step in range(time_limit)])
    assert values["q_actual"] == pytest.approx(expected_return, abs=0.05)


def test_the_return_is_nan_if_it_diverges():
    play = make_play_function(np.ones_like)
    values = run_probe(make_constant_critic(5.0), play(1, 10), gamma=1.0, play=play)
    assert values["q_estimate"] == 5
    assert math.isnan(values["q_actual"])
    assert math.isnan(values["overestimation"])


def test_the_return_equals_the_reward_for_gamma_zero():
    play = make_play_function(lambda step: 3 + 0 * step)
    assert run_probe(make_constant_critic(0.0), play(1, 1), gamma=0.0, play=play)["q_actual"] == 3
