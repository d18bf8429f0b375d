import numpy as np
import pytest
import torch
from scipy import stats
from torch.nn import functional

from qablate.agents.engine import cuda
from qablate.agents.engine.graph import trace_function
from qablate.agents.engine.program import bind_program
from qablate.agents.engine.sampling import create_sampler_states
from qablate.errors import InputError
from tests.agents.builders import MODES

SAMPLE_COUNT = 40_000
WEIGHTS = [0.1, 0.0, 0.6, 0.3]


def sample_rows(function, seeds=(0,), mode="eager", size=SAMPLE_COUNT):
    x, out = torch.ones(len(seeds), size), torch.zeros(len(seeds), size)
    states = create_sampler_states(seeds, "update")
    bind_program(mode, function, (x,), out, states)(np.ones(len(seeds), bool))
    return out.numpy()


def add_noise(x):
    noise = torch.randn_like(x) + torch.rand(x.shape) + torch.randint(5, x.shape)
    return functional.dropout(x, 0.5) + noise


@pytest.mark.parametrize("mode", MODES)
def test_the_bits_are_those_of_splitmix64(mode):
    state, expected = 1234567, []
    for _ in range(6):
        state = (state + 0x9E3779B97F4A7C15) % 2**64
        bits = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
        expected.append((bits ^ bits >> 31) // 2 % 2**62)
    out, states = np.zeros((1, 3), np.int64), np.array([[1234567, 0]])
    program = bind_program(mode, lambda: torch.randint(2**62, (3,)), (), out, states)
    for start in (0, 3):
        program(np.ones(1, bool))
        assert out[0].tolist() == expected[start : start + 3]


@pytest.mark.parametrize(
    ("function", "distribution"),
    [
        (torch.randn_like, stats.norm()),
        (lambda x: torch.randn(x.shape, dtype=torch.float64), stats.norm()),
        (lambda x: torch.randn_like(x) - torch.randn_like(x), stats.norm(0, 2**0.5)),
        (lambda x: torch.normal(3 * x, 2.0), stats.norm(3, 2)),
        (lambda x: torch.normal(1.0, 2.0, x.shape), stats.norm(1, 2)),
        (lambda x: torch.empty_like(x).normal_(1, 3), stats.norm(1, 3)),
        (lambda x: torch.randn_like(x.view(40, -1).T).T.view(-1), stats.norm()),
        (torch.rand_like, stats.uniform()),
        (lambda x: torch.empty(x.shape).uniform_(-1, 3), stats.uniform(-1, 4)),
        (lambda x: torch.empty_like(x).exponential_(2), stats.expon(scale=0.5)),
    ],
)
def test_continuous_samples_have_their_distribution(function, distribution):
    assert stats.kstest(sample_rows(function)[0], distribution.cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("function", "probabilities"),
    [
        (lambda x: torch.randint(1, 4, x.shape), [0, 1 / 3, 1 / 3, 1 / 3]),
        (lambda x: torch.randint_like(x, 2), [0.5, 0.5]),
        (lambda x: torch.bernoulli(0.2 * x), [0.8, 0.2]),
        (lambda x: functional.dropout(x, 0.75), [0.75, 0, 0, 0, 0.25]),
        (lambda x: torch.native_dropout(x, 0.75, True)[0], [0.75, 0, 0, 0, 0.25]),
        (lambda x: torch.tensor(WEIGHTS).multinomial(len(x), replacement=True), WEIGHTS),
        (lambda x: (x[:, None] * torch.tensor(WEIGHTS)).multinomial(2)[:, 0], WEIGHTS),
        (lambda x: (torch.randperm(len(x)) > torch.arange(len(x))).long(), [0.5, 0.5]),
    ],
)
def test_discrete_samples_have_their_distribution(function, probabilities):
    frequencies = np.bincount(sample_rows(function)[0].astype(int)) / SAMPLE_COUNT
    np.testing.assert_allclose(frequencies, probabilities, atol=0.01)  # 4 standard errors


def test_a_lane_draws_the_same_values_in_every_mode_and_stack(monkeypatch):
    expected = sample_rows(add_noise, seeds=[7], size=50)[0]
    compiled = sample_rows(add_noise, seeds=[1, 7], mode="compiled", size=50)
    np.testing.assert_allclose(compiled[1], expected, atol=1e-5)
    assert abs(compiled[0] - expected).min() > 0

    monkeypatch.setattr(cuda, "compile_function", lambda function, _: function)
    x, states = torch.ones(2, 50), create_sampler_states([7, 1], "update")
    graph = trace_function(add_noise, (x,), x, states)
    tensors = [*graph.buffers, torch.tensor([True, False])]
    cuda.compile_for_all_rows(graph, [tensor.clone() for tensor in tensors])(*tensors)
    np.testing.assert_allclose(x[0], expected, atol=1e-5)
    assert states[:, 1].tolist() == [200, 0]


def test_the_backward_pass_uses_the_dropout_mask_of_the_forward_pass():
    def compute_difference(x):
        output, backpropagate = torch.func.vjp(lambda x: functional.dropout(x, 0.5), x)
        return backpropagate(x)[0] - output

    assert not sample_rows(compute_difference).any()


def test_a_deterministic_function_does_not_use_the_sampler_states():
    x = torch.ones(1, 2)
    assert len(trace_function(torch.neg, (x,), x, create_sampler_states([0], "a")).buffers) == 1


def test_tracing_does_not_advance_the_global_generator():
    state = torch.get_rng_state()
    sample_rows(torch.randn_like)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (torch.poisson, "calls aten.poisson, which cannot draw"),
        (lambda x: torch.rand(x.shape, generator=torch.Generator()), "passes a generator"),
    ],
)
def test_unsupported_sampling_is_rejected_by_name(function, message):
    with pytest.raises(InputError, match=message):
        sample_rows(function)
