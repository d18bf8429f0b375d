"""Graphs in which an optimization of the compiler could change the result."""

import gc
import weakref

import numpy as np
import pytest
import torch
from torch.nn import functional

from qablate.agents.engine.compiler.inlining import MIN_RECOMPUTED_SIZE
from qablate.agents.engine.program import bind_program
from qablate.agents.engine.tracing import MAX_EXAMPLE_BYTES
from tests.agents.engine.test_lowering import (
    SPECIAL_VALUES,
    add_gradients,
    assert_matches_torch,
    create_tensors,
)


def test_a_gather_at_the_result_of_a_reduction_uses_each_rows_index():
    def gather_best(x, table):
        return table[x.argmax(1)], x.gather(0, x.argmin(0, keepdim=True))

    assert_matches_torch(gather_best, *create_tensors((20, 9), (9,)))


def test_assignment_to_a_slice_of_a_transposed_tensor():
    def add_to_slice(x):
        result = x.T.clone()
        result[:, ::2] += x.T[:, ::2]
        return result

    assert_matches_torch(add_gradients(add_to_slice), *create_tensors((9, 8)))


def test_a_recomputed_product_does_not_exceed_its_own_maximum():
    column, row = create_tensors((MIN_RECOMPUTED_SIZE // 16,), (16,))
    assert_matches_torch(lambda x, y: (1e10 * x[:, None] * y).softmax(1), column, row)


def test_equal_constants_with_different_strides():
    def multiply_by_ones(x):
        return (x * torch.ones(4, 3))[1], (x * torch.ones(3, 4).T)[:, 1]

    assert_matches_torch(multiply_by_ones, *create_tensors((4, 1)))


def test_floor_division_by_zero_and_infinity():
    values = torch.tensor([x for x in SPECIAL_VALUES if not 1e30 < x < np.inf])
    assert_matches_torch(torch.floor_divide, *torch.meshgrid(values, values, indexing="ij"))


@pytest.mark.parametrize("index", [-1, 3])
def test_an_index_that_torch_rejects_reads_nan(index):
    def read_rows(table, i):
        rows = functional.embedding(i[None], table)[0], table.index_select(0, i)
        return torch.cat([*rows, table.gather(0, i[:, None])], 1)

    table, indices = torch.tensor([[[1.0], [2.0], [3.0]]]), torch.zeros(1, 2, dtype=torch.int64)
    rows = torch.zeros(1, 2, 3)
    program = bind_program("compiled", read_rows, (table, indices), rows)
    indices[0] = torch.tensor([2, index])
    program(np.ones(1, bool))
    np.testing.assert_equal(rows[0].numpy(), [[3] * 3, [np.nan] * 3])


def test_a_bound_call_outlives_its_program():
    x = np.array([[1.0, 2.0], [3.0, 4.0]], np.float32)
    program = bind_program("compiled", lambda x: x.flip(0) * x.sum(), (x,), x)
    call, engine = program.bind(np.array([False, True])), weakref.ref(program._engine)
    del program
    gc.collect()
    assert engine() is not None
    call()
    assert x.tolist() == [[1, 2], [28, 21]]


def test_a_large_constant_that_is_derived_from_an_input_keeps_its_value():
    def compute_gradient(x):
        gradient = torch.func.grad(lambda x: (x * x).mean(1).sum())(x)
        return gradient, x + torch.full_like(x, 3).sort().values, x.lerp(torch.ones(x.shape), 0.5)

    assert_matches_torch(compute_gradient, *create_tensors((MAX_EXAMPLE_BYTES // 16, 8)))
