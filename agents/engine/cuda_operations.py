"""Keeps operations vectorized, reproducible and in float32 on a GPU."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, fx

aten = torch.ops.aten

# By default, these use atomic additions, whose order differs between calls.
_ATOMIC_OPERATIONS = {
    *(aten.index_put, aten._index_put_impl, aten.scatter_reduce, aten.embedding_dense_backward),
    aten.max_pool2d_with_indices_backward,
}


def adapt_operations(module: fx.GraphModule, device: torch.device) -> None:
    replacements = {
        aten.copy.default: _copy_by_addition,
        aten.index_add.default: _index_add_by_matmul,
        aten.scatter_add.default: _scatter_add_by_mask,
    }
    for node in module.graph.nodes:
        if "device" in node.kwargs:
            node.update_kwarg("device", device)
        node.target = replacements.get(node.target, node.target)
    module.recompile()


@contextmanager
def use_reproducible_kernels(graph: fx.Graph) -> Iterator[None]:
    """torch's deterministic mode is slower, so only a graph that needs it gets it."""
    with ExitStack() as stack:
        stack.enter_context(
            torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
        )
        operations = {getattr(node.target, "overloadpacket", None) for node in graph.nodes}
        if operations & _ATOMIC_OPERATIONS and not torch.are_deterministic_algorithms_enabled():
            stack.callback(torch.use_deterministic_algorithms, False)
            torch.use_deterministic_algorithms(True)
        yield


def _copy_by_addition(target: Tensor, source: Tensor, *_: object) -> Tensor:
    """vmap would run `aten.copy` in a loop over rows."""
    return torch.zeros_like(target) + source.to(target.dtype)


def _index_add_by_matmul(
    target: Tensor, dim: int, index: Tensor, source: Tensor, alpha: float = 1
) -> Tensor:
    if not source.is_floating_point():  # integer sums do not depend on their order
        return target.index_add(dim, index, source, alpha=alpha)
    selection = index.view(-1, 1) == torch.arange(target.shape[dim], device=target.device)
    sums = source.movedim(dim, -1) @ selection.to(source.dtype)
    return target + alpha * sums.movedim(-1, dim)


def _scatter_add_by_mask(target: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    source = source[tuple(map(slice, index.shape))]
    positions = torch.arange(target.shape[dim], device=target.device)
    terms = torch.where(index[..., None] == positions, source[..., None], 0)
    dim %= target.ndim
    sums = terms.sum(dim, dtype=target.dtype).movedim(-1, dim)
    padding = [(0, n - m) for n, m in zip(target.shape, sums.shape, strict=True)]
    return target + torch.nn.functional.pad(sums, sum(reversed(padding), ()))
