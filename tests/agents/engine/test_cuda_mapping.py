"""Tests the CUDA mode's vmap over lanes on the CPU, so that it needs no GPU."""

import numpy as np
import torch

from qablate.agents.engine import cuda, program
from qablate.agents.engine.cuda_operations import use_reproducible_kernels
from qablate.agents.engine.graph import trace_function
from qablate.agents.pdqn import PDQN
from tests.agents.builders import create_agent
from tests.agents.toy_envs import HybridBanditEnv, evaluate_agent, train_agent


def create_vmapped_program(graph):
    mask = torch.zeros(graph.row_count, dtype=torch.bool)
    compiled_function = cuda.compile_for_all_rows(graph, [*graph.buffers, mask])
    return lambda active: compiled_function(*graph.buffers, torch.tensor(active))


def test_the_vmapped_program_matches_the_per_lane_program(monkeypatch):
    def run_training():
        agent = create_agent(
            PDQN, HybridBanditEnv.task, range(3), hidden=[8], batch_size=4, learning_starts=4
        )
        train_agent(agent, HybridBanditEnv(range(3)), 12, active=[True, False, True])
        states = [agent.save(lane) for lane in range(3)]
        return states, evaluate_agent(agent, HybridBanditEnv, episodes=5)

    expected_states, expected_returns = run_training()
    monkeypatch.setattr(program, "_create_eager_program", create_vmapped_program)
    monkeypatch.setattr(cuda, "compile_function", lambda function, _: function)
    states, returns = run_training()
    np.testing.assert_allclose(returns, expected_returns, atol=1e-5)
    for state, expected in zip(states, expected_states, strict=True):
        for name in expected:
            np.testing.assert_allclose(state[name], expected[name], atol=1e-5, err_msg=name)
    assert [state["metric_sums"][0] for state in states] == [9, 0, 9]


def test_repeated_indices_are_summed_without_atomic_operations(monkeypatch):
    def add_at_indices(x, indices):
        return x.index_add(1, indices[0], x, alpha=2) + x.scatter_add(-1, indices[:2, :3], x)

    monkeypatch.setattr(cuda, "compile_function", lambda function, _: function)
    torch.manual_seed(0)
    x, indices = torch.randn(2, 3, 5), torch.randint(3, (2, 3, 5))
    expected = torch.stack(list(map(add_at_indices, x, indices, strict=True)))
    graph = trace_function(add_at_indices, (x, indices), x)
    create_vmapped_program(graph)([True, True])
    torch.testing.assert_close(x, expected)
    assert "_add.default" not in graph.module.code


def test_only_a_graph_with_atomic_operations_uses_deterministic_mode():
    x, indices = torch.zeros(1, 3), torch.zeros(1, 3, dtype=torch.int64)
    for function, expected in [(torch.add, False), (lambda x, i: x.index_put([i], x, True), True)]:
        with use_reproducible_kernels(trace_function(function, (x, indices), x).operations):
            assert torch.are_deterministic_algorithms_enabled() == expected
            assert not torch.backends.cudnn.allow_tf32
        assert not torch.are_deterministic_algorithms_enabled()
