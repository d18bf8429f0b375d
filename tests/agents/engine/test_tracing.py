import numpy as np
import psutil
import pytest
import torch
from torch.nn import functional

from qablate.agents.engine.graph import trace_function
from qablate.agents.engine.native import NativeProgram
from qablate.agents.engine.program import bind_program
from qablate.errors import InputError

CALL_COUNT = torch.zeros(())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, "cannot read a tensor's value"),
        (lambda x: x * x[0].item(), "cannot read a tensor's value"),
        (lambda x: x * torch.rand(()).item(), "cannot read a tensor's value"),
        (lambda x: torch.from_numpy((x + 1).numpy()), "calls Tensor.numpy"),
        (lambda x: torch.tensor(np.sum(np.asarray(x))) * x, "calls Tensor.__array__"),
        (torch.func.grad(lambda x: x.sum() * x.tolist()[0]), "calls Tensor.tolist"),
        (lambda x: x + x[x > 0].sum(), "shapes .* cannot depend on a tensor's value"),
        (lambda x: x + CALL_COUNT.add_(1), "must be pure, but calls aten.add_"),
    ],
)
def test_code_that_a_trace_cannot_represent_is_rejected(function, message):
    x = torch.ones(1, 3)
    with pytest.raises(InputError, match=message):
        bind_program("eager", function, (x,), x)


@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_constants_may_be_read_and_arguments_may_be_modified(mode):
    def update(x, indices):
        scale = torch.tensor([2.0, 3.0]).max().item()
        x += scale * functional.one_hot(indices.add_(1), 3)
        x[torch.tensor([True, False, False])] = 7
        return x

    x, indices = torch.ones(1, 3), torch.zeros(1, dtype=torch.int64)
    program = bind_program(mode, update, (x, indices), x)
    indices[0] = 1
    program(np.ones(1, bool))
    assert (x.tolist(), indices.tolist()) == ([[7, 1, 4]], [1])


def test_a_trace_does_not_retain_its_large_intermediate_values():
    def sum_products(x):
        products = x[:, None] * x  # 36 MB, so that malloc returns it to the system
        for _ in range(10):
            products = products.T + 1
        return products.sum(0)

    x, process = torch.ones(1, 3000), psutil.Process()
    start_bytes = process.memory_info().rss
    graph = trace_function(sum_products, (x,), x)
    assert process.memory_info().rss - start_bytes < 100e6
    NativeProgram(graph)(np.ones(1, bool))
    assert x.unique().tolist() == [33_000]
