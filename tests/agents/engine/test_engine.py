import numpy as np
import pytest
import torch

from qablate.agents.engine.modes import select_mode
from qablate.agents.engine.native import NativeProgram
from qablate.agents.engine.program import bind_program
from qablate.errors import InputError
from tests.agents.builders import MODES


@pytest.mark.parametrize("mode", MODES)
def test_only_active_rows_change_and_rows_share_their_lanes_weights(mode):
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(2, 3, 20)).astype(np.float32)
    inputs = rng.normal(size=(6, 4, 3)).astype(np.float32)
    out = np.full((6, 4, 20), 7, np.float32)
    program = bind_program(mode, lambda w, x: (x @ w).relu(), (weights, inputs), out)
    active = np.array([1, 0, 1, 1, 0, 0], bool)
    program(active)
    expected = (inputs @ weights.repeat(3, axis=0)).clip(min=0)
    np.testing.assert_allclose(out[active], expected[active], atol=1e-6)
    assert (out[~active] == 7).all()
    assert isinstance(program, NativeProgram) == (mode == "compiled")


@pytest.mark.parametrize("mode", MODES)
def test_all_outputs_are_computed_before_any_is_written(mode):
    a, b = np.array([[1.0, 2.0]]), np.array([[3.0, 4.0]])
    bind_program(mode, lambda a, b: (b, a.flip(0)), (a, b), (a, b))(np.ones(1, bool))
    assert (a.tolist(), b.tolist()) == ([[3, 4]], [[2, 1]])


def test_graphs_that_differ_only_in_a_constant_are_compiled_separately():
    for constant in (torch.arange(20.0), torch.ones(20)):
        x = np.full((1, 20), 2, np.float32)
        bind_program("compiled", lambda x, c=constant: x * c, (x,), x)(np.ones(1, bool))
        assert x[0].tolist() == (2 * constant).tolist()


def test_an_operation_without_a_native_form_falls_back_to_torch():
    x = np.array([[3, 1, 2], [9, 8, 7], [6, 5, 4]], np.float32)
    bind_program("compiled", lambda x: x.sort().values + 1, (x,), x)(np.array([True, False, True]))
    assert x.tolist() == [[2, 3, 4], [9, 8, 7], [5, 6, 7]]


def test_sampling_without_sampler_states_raises():
    x = np.zeros((1, 2), np.float32)
    with pytest.raises(InputError, match="must be deterministic, but calls aten"):
        bind_program("eager", lambda x: x + torch.randn(2), (x,), x)


def test_a_missing_gpu_raises(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match="needs an NVIDIA GPU"):
        select_mode("cuda", eager=False)
