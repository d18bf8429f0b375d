"""Compiled operations against torch's own, forward and backward."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional
from torch.utils._pytree import tree_leaves, tree_map

from qablate.agents.engine import native
from qablate.agents.engine.compiler.tiling import Processor
from qablate.agents.engine.program import bind_program

PROCESSORS = [Processor(16, 32), Processor(8, 16), Processor(4, 32)]
SPECIAL_VALUES = [0.0, -0.0, 1.0, -1.0, 100.0, -110.0, 1e-30, 3e38, np.inf, -np.inf, np.nan]


def create_tensors(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator) for shape in shapes]


def assert_matches_torch(function, *inputs, fallbacks=(), rtol=1e-4, atol=1e-4):
    """Bind to ones and then copy in `inputs`, so that no example value can be baked in."""
    expected = function(*tree_map(torch.clone, inputs))
    rows = tree_map(lambda x: x.new_ones(2, *x.shape), inputs)
    outputs = tree_map(lambda x: x.new_zeros(2, *x.shape), expected)
    program = bind_program("compiled", function, rows, outputs)
    tree_map(lambda row, x: row[1].copy_(x), rows, inputs)
    program(np.array([False, True]))
    actual = tree_map(lambda x: x[1], outputs)
    torch.testing.assert_close(actual, expected, rtol=rtol, atol=atol, equal_nan=True)
    assert not any(x[0].any() for x in tree_leaves(outputs))  # the memory before the active row
    assert {name.split(".")[1] for name in program.fallback_operations} == set(fallbacks)


def add_gradients(function):
    def compute_with_gradients(*inputs):
        output, backpropagate = torch.func.vjp(function, *inputs)
        weights = torch.arange(output.numel()).view(output.shape).sin()
        return output, backpropagate(weights)

    return compute_with_gradients


def assign_in_place(x):
    result = torch.zeros(x.shape)
    result[1:3] = x[:2]
    result[:, 0] += x[:, 1]
    return result.relu_()


def get_indices(x, count):
    return (x.detach().abs() * 100).long() % count


DIFFERENTIABLE_FUNCTIONS = {
    "activations": lambda x: torch.stack(
        [
            function(x)
            for function in (
                *(functional.gelu, functional.silu, functional.elu, functional.leaky_relu),
                *(functional.softplus, functional.mish, functional.relu6, functional.logsigmoid),
                *(torch.tanh, torch.sigmoid, nn.GELU("tanh")),
            )
        ]
    ),
    "arithmetic": lambda x: (2 - x) ** 3 / (1 + x.abs()).sqrt() + 2**x + x.clamp(max=x[0, 0] ** 2),
    "extrema": lambda x: x.amax(0) + x.min(0).values + x.max() + torch.minimum(x, x[0]),
    "softmax": lambda x: x.softmax(1) + x.log_softmax(0) + x.logsumexp(1, keepdim=True),
    "moments": lambda x: x.var(0) + x.std() + x.norm(dim=0) + x.mean(1, keepdim=True),
    "layer_norm": lambda x: functional.layer_norm(x, [11], x[0], x[1]),
    "group_norm": lambda x: functional.group_norm(x[None], 3, x[:, 0], x[:, 1]),
    "losses": lambda x: functional.smooth_l1_loss(x, x.flip(0)) + functional.mse_loss(x[0], x[1]),
    "cross_entropy": lambda x: functional.cross_entropy(x, get_indices(x[:, 0], 11)),
    "views": lambda x: x.T.reshape(3, -1)[1:, ::2].sum() * x[:, 2] + x.unfold(1, 3, 1)[0, :, 1],
    "concatenation": lambda x: torch.cat([x, x[:, :0], functional.pad(x, (2, -1), value=3)], 1),
    "gather": lambda x: x.gather(1, get_indices(x, 11)) + x.gather(1, get_indices(x[:, :1], 11)),
    "index": lambda x: x[torch.arange(9), -get_indices(x[:, 0], 11)] + x[get_indices(x, 9)].sum(),
    "index_select": lambda x: x.index_select(0, get_indices(x[0], 9)),
    "embedding": lambda x: functional.embedding(get_indices(x[0], 9), x),
    "scatter_add": lambda x: x.scatter_add(1, get_indices(x, 11), x.exp()),
    "cumsum": lambda x: x.cumsum(1),
    "in_place": assign_in_place,
    "attention": lambda x: functional.scaled_dot_product_attention(
        *[x.view(1, 3, 3, 11)] * 3, is_causal=True
    ),
    "vector_products": lambda x: x @ x[0] + x[0] @ x[1],
    "broadcast_constants": lambda x: x * (x[0] * 0 + 1) + (x[:, :1] - x[:, :1]).expand(9, 11),
}


@pytest.mark.parametrize("name", DIFFERENTIABLE_FUNCTIONS)
def test_a_function_and_its_gradient_are_native(name):
    assert_matches_torch(add_gradients(DIFFERENTIABLE_FUNCTIONS[name]), *create_tensors((9, 11)))


@pytest.mark.parametrize(
    ("create_module", "shape"),
    [
        (lambda: nn.Conv2d(4, 16, 3), (3, 4, 10, 10)),
        (lambda: nn.Conv2d(3, 5, (4, 2), stride=(3, 2), padding=(2, 1)), (2, 3, 12, 9)),
        (lambda: nn.Conv2d(4, 6, 3, dilation=2, groups=2, bias=False), (2, 4, 7, 8)),
        (lambda: nn.Conv1d(2, 9, 5, stride=2, padding=1), (3, 2, 24)),
        (lambda: nn.MaxPool2d(3, stride=2, padding=1, ceil_mode=True), (2, 3, 8, 9)),
        (lambda: nn.Sequential(nn.MaxPool1d(2), nn.AvgPool1d(3, padding=1)), (2, 3, 17)),
        (lambda: nn.Sequential(nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(2)), (2, 3, 9, 12)),
    ],
)
def test_a_module_and_its_gradients_are_native(create_module, shape):
    torch.manual_seed(0)
    module = create_module()
    weights = {name: weight.detach() for name, weight in module.named_parameters()}

    def apply_module(weights, channels_last):
        return torch.func.functional_call(module, weights, channels_last.movedim(-1, 1)).flatten(1)

    (x,) = create_tensors(shape)
    assert_matches_torch(add_gradients(apply_module), weights, x.movedim(1, -1).contiguous())


@settings(max_examples=25)
@given(
    sizes=st.tuples(st.integers(1, 40), st.integers(1, 150), st.integers(1, 150)),
    is_transposed=st.tuples(*[st.booleans()] * 3),
    processor=st.sampled_from(PROCESSORS),
)
def test_products_and_reductions_are_correct_for_any_layout(sizes, is_transposed, processor):
    def transpose(x, position):
        return x.T if is_transposed[position] else x

    def compute_layer(left, right):
        product = (transpose(left, 0) @ transpose(right, 1)).relu()
        return transpose(product, 2), product.sum(0), product.amax(1), product.argmax(1)

    # Small integers make every sum exact, and give argmax ties.
    matrices = [(2 * x).round() for x in create_tensors(sizes[:2], sizes[1:])]
    inputs = [transpose(x, position).contiguous() for position, x in enumerate(matrices)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(native, "detect_processor", lambda: processor)
        assert_matches_torch(compute_layer, *inputs, rtol=0, atol=0)


def test_elementary_functions_are_accurate_over_their_whole_range():
    functions = ("exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf", "erfinv")
    sizes = torch.cat([torch.logspace(-30, 2, 2000), torch.linspace(0, 5, 2000)])
    x = torch.cat([sizes, -sizes, 1 - sizes, torch.tensor(SPECIAL_VALUES)])
    assert_matches_torch(
        lambda x: {name: getattr(x, name)() for name in functions}, x, rtol=6e-7, atol=1e-37
    )


def test_nan_propagates_as_in_torch():
    def compute_extrema(x, y):
        pair = torch.stack([x, y])
        row_results = x.amax(1), x.argmin(1), y.argmax(1), y.amin(1)
        return x.relu(), x.maximum(y), x.clamp(-1, 1), x.sign(), pair.argmax(0), *row_results

    assert_matches_torch(
        compute_extrema, *torch.meshgrid([torch.tensor(SPECIAL_VALUES)] * 2, indexing="ij")
    )


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32, torch.int64, torch.float64])
def test_division_and_casts_follow_torch(dtype):
    def compute_quotients(x, y):
        casts = x.float(), x.bool(), (x / 3).to(torch.int16), x.sum(0), (x > 2.5).any(1)
        return x // y, x % y, x.fmod(y), x.div(y, rounding_mode="trunc"), x.abs(), *casts

    values = torch.tensor([-100, -7, -2, -1, 1, 2, 3, 9, 127]).to(dtype)
    assert_matches_torch(compute_quotients, *torch.meshgrid(values, values, indexing="ij"))


def test_empty_and_half_precision_tensors():
    def compute_sums(empty, half):
        return empty.sum(1), empty @ empty.T, empty + 1, half.T, half.float().sum()

    empty, x = create_tensors((3, 0), (5, 9))
    assert_matches_torch(compute_sums, empty, x.half(), fallbacks=["_to_copy"])


@torch.library.custom_op("qablate_tests::reverse", mutates_args=())
def reverse(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(x.numpy()[::-1].copy())


def test_only_the_unsupported_operations_run_through_torch():
    def select_largest(x):
        return (x @ x.T).sort(1).values.topk(3, dim=0).values.tanh()

    (x,) = create_tensors((9, 11))
    assert_matches_torch(add_gradients(select_largest), x, fallbacks=["sort", "topk"])
    assert_matches_torch(lambda x: reverse(x + 1) * x, x, fallbacks=["reverse"])


def test_an_index_out_of_range_stays_inside_its_tensor():
    x, indices = torch.tensor([[1.0, 2.0, 3.0]]), torch.zeros(1, 3, dtype=torch.int64)
    program = bind_program("compiled", lambda x, i: x.index_add(0, i, x[i]), (x, indices), x)
    indices[0] = torch.tensor([10**12, -(10**12), 1])
    program(np.ones(1, bool))
    np.testing.assert_equal(x.numpy(), [[np.nan, 4, np.nan]])
