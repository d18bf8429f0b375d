"""The state of torch in which functions are traced."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel


@contextmanager
def configure_for_tracing() -> Iterator[None]:
    """Preserve the global RNG, and disable the fused kernels, which are opaque to the engine."""
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        stack.callback(setattr, torch.backends.mkldnn, "enabled", torch.backends.mkldnn.enabled)
        torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
        if "torch._dynamo" not in sys.modules:
            stack.enter_context(_defer_dynamo_import())
        yield


@contextmanager
def _defer_dynamo_import() -> Iterator[None]:
    """`torch.func.grad` imports Dynamo, which takes 2 s and 100 MB, only to turn off compiled
    autograd. Nothing can have turned that on before the import."""
    placeholder = vars(torch)["_dynamo"] = _DeferredDynamo()
    try:
        yield
    finally:
        if vars(torch).get("_dynamo") is placeholder:
            del vars(torch)["_dynamo"]


class _DeferredDynamo:
    compiled_autograd = SimpleNamespace(_disable=nullcontext)

    def __getattr__(self, name: str) -> Any:
        del vars(torch)["_dynamo"]
        return getattr(import_module("torch._dynamo"), name)
