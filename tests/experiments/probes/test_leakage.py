import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from qablate.agents.random_agent import RandomAgent
from qablate.experiments.probes.leakage import LeakageProbe, LeakageSettings
from tests.experiments.probes.snapshots import make_episode, make_snapshot, make_task

STATES = np.linspace(-1, 1, 2000)


def run_probe(critic, sizes, states=STATES, **options):
    return LeakageProbe(LeakageSettings()).measure(
        make_snapshot(critic, sizes, [make_episode(states)], **options)
    )


def make_linear_critic(slopes, offsets=0.0):
    return lambda states, x: x @ torch.tensor(slopes).float().T + torch.tensor(offsets)


def test_leakage_is_the_fraction_of_absolute_gradient_on_other_actions_parameters():
    # Action 0 owns two parameters, action 1 none and action 2 one.
    critic = make_linear_critic([[3, -1, 2], [-1, 0, 1], [0, -2, 10]])
    values = run_probe(critic, (2, 0, 1)).values
    assert values["leakage"] == pytest.approx(6 / 20)
    assert values["leakage_size"] == pytest.approx(6 / 3)


def test_gradients_of_opposite_sign_in_different_states_do_not_cancel():
    def critic(states, x):
        return torch.stack([x[:, 0] + states[:, 0] * x[:, 1], 2 * x[:, 1]], 1)

    assert run_probe(critic, (1, 1), states=[-1, 1]).values["leakage"] == pytest.approx(1 / 4)


def test_gradients_are_taken_at_the_greedy_parameters():
    def critic(states, x):
        return torch.stack([x[:, 1] ** 2, x[:, 1]], 1)

    assert run_probe(critic, (1, 1), greedy_parameters=[0, 0.25]).values[
        "leakage"
    ] == pytest.approx(1 / 3)


def test_every_metric_is_zero_for_a_critic_without_leakage():
    values = run_probe(lambda states, x: torch.sin(states + x), (1, 1, 1)).values
    assert values == dict.fromkeys(LeakageProbe.columns, 0)


def test_fraction_and_angle_are_nan_for_a_zero_gradient():
    values = run_probe(lambda states, x: states.expand(-1, 3), (1, 1, 1)).values
    nan_columns = {name for name, value in values.items() if math.isnan(value)}
    assert nan_columns == {"leakage", "false_gradient_angle"}
    assert values["leakage_size"] == 0


def test_the_sweep_detects_leakage_with_zero_gradient_at_the_greedy_parameters():
    def critic(states, x):
        return torch.stack([x[:, 0] + 3 * x[:, 1] ** 2, x[:, 1] - x[:, 0] ** 2], 1)

    values = run_probe(critic, (1, 1)).values
    assert values["leakage"] == 0
    assert values["leakage_sweep"] == pytest.approx((3 + 1) / 2)


def test_order_flips_count_only_changes_caused_by_a_third_action():
    # Q_0 = x_2 exceeds Q_1 = 0.5 on a quarter of x_2's range, and x_2 is resampled in a third of
    # the states. Q_2 exceeds both, but through its own parameter, which does not count.
    critic = make_linear_critic([[0, 0, 1], [0, 0, 0], [0, 0, 50]], [0, 0.5, -10])
    flips = run_probe(critic, (1, 1, 1), final=True).values["order_flips"]
    assert flips == pytest.approx(1 / 12, abs=0.02)


def test_order_flips_are_a_fraction_of_all_pairs_of_other_actions():
    # Any sample of x_3 moves Q_0 from first to last: two of the three pairs flip.
    critic = make_linear_critic([[1], [0], [0], [0]], [0.0, 2, 3, 4])
    assert run_probe(critic, (0, 0, 0, 1), greedy_parameters=9.0).values[
        "order_flips"
    ] == pytest.approx(2 / 3)


def test_order_flips_need_three_actions():
    assert math.isnan(run_probe(make_linear_critic([[1, 1], [1, 1]]), (1, 1)).values["order_flips"])


@pytest.mark.parametrize(
    ("slopes", "norm", "angle"),
    [
        ([[1, 1], [0, 0]], 1, 45),  # true (1, 0), false (0, 1)
        ([[1, 0], [-3, 0]], 3, 180),  # true (1, 0), false (-3, 0)
        ([[3, 4], [3, 4]], 5, 0),  # false (3, 4) only scales it
    ],
)
def test_false_gradient_has_the_norm_and_angle_of_the_cross_terms(slopes, norm, angle):
    values = run_probe(make_linear_critic(slopes), (1, 1)).values
    assert values["false_gradient"] == pytest.approx(norm)
    assert values["false_gradient_angle"] == pytest.approx(angle)


def test_final_details_contain_the_jacobian_and_the_sweep_of_the_first_state():
    def critic(states, x):
        return make_linear_critic([[3, -1, 2], [0, -2, 10]])(states, x) + states

    details = run_probe(critic, (2, 1), states=[0.5, 9], final=True).details
    jacobian = {name: list(column) for name, column in details["jacobian"].items()}
    assert jacobian == {
        "action": [0, 0, 0, 1, 1, 1],
        "parameter": [0, 1, 2, 0, 1, 2],
        "owner": [0, 0, 1, 0, 0, 1],
        "gradient": [3, 1, 2, 0, 2, 10],
    }
    sweep = details["sweep"]
    slope = {(0, 0): 3, (0, 1): 0, (2, 0): 2, (2, 1): 10}
    rows = zip(sweep["parameter"], sweep["action"], sweep["value"], strict=True)
    assert sweep["q"] == pytest.approx([0.5 + slope[j, k] * x for j, k, x in rows])


def test_the_jacobian_is_correct_when_computed_in_chunks():
    values = run_probe(make_linear_critic(np.ones((50, 50))), (1,) * 50).values
    assert values["leakage"] == pytest.approx(49 / 50)


def test_measure_is_deterministic_and_leaves_no_gradient_on_the_critic():
    network = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 3))
    first, second = (
        run_probe(lambda states, x: network(torch.cat([states, x], 1)), (1, 1, 1)) for _ in range(2)
    )
    assert first == second
    assert all(weight.grad is None for weight in network.parameters())


def test_leakage_applies_to_agents_with_values_on_tasks_with_parameters():
    class AgentWithValues(RandomAgent):
        def values(self, lane): ...

    probe = LeakageProbe(LeakageSettings())
    hybrid, discrete = (SimpleNamespace(task=make_task(sizes)) for sizes in [(1, 1), (0, 0)])
    assert probe.applies(AgentWithValues, hybrid)
    assert not probe.applies(AgentWithValues, discrete)
    assert not probe.applies(RandomAgent, hybrid)


def run_shared_probe(critic, action_masks=None):
    """Action 0 uses parameter 0, action 1 uses both parameters, and action 2 uses none."""
    episode = make_episode(STATES)._replace(action_masks=action_masks)
    snapshot = make_snapshot(critic, (1, 1, 0), [episode], final=True)
    snapshot.environment.task = replace(
        snapshot.environment.task, parameter_sizes=(1, 2, 0), parameter_indices=((0,), (0, 1), ())
    )
    return LeakageProbe(LeakageSettings()).measure(snapshot)


def test_a_shared_parameter_does_not_leak_into_the_actions_that_use_it():
    measurement = run_shared_probe(make_linear_critic([[1, 0], [2, 3], [0, 0]]))
    assert set(measurement.values.values()) == {0}
    assert measurement.details["jacobian"]["used"].tolist() == [1, 0, 1, 1, 0, 0]


def test_leakage_with_shared_parameters_counts_only_unused_ones():
    values = run_shared_probe(make_linear_critic([[1, 4], [2, 3], [0, 0]], [1, 0, 0])).values
    assert values["leakage"] == pytest.approx(4 / 10)
    # Of the pairs (0, 1), (2, 0) and (2, 1), only the first has a range, which is 2 * 4.
    assert values["leakage_sweep"] == pytest.approx(8 / 3)
    # Only actions 0 and 2 lack a common parameter: 1 + 4 * x < 0 with probability 3 / 8.
    assert values["order_flips"] == pytest.approx(3 / 8, abs=0.06)


def test_the_q_values_of_masked_actions_are_omitted():
    critic = make_linear_critic([[1, 0], [2, 3], [5, 7]], [1, 0, 0])
    assert run_shared_probe(critic).values["leakage"] == pytest.approx(12 / 18)
    measurement = run_shared_probe(critic, np.tile([True, True, False], (len(STATES), 1)))
    assert math.isnan(measurement.values.pop("order_flips"))
    assert set(measurement.values.values()) == {0}
    assert set(measurement.details["sweep"]["action"]) == {0, 1}
