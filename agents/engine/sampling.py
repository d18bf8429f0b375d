"""Replaces torch's random operations in a graph with a counter-based generator.

The generator is SplitMix64 (Steele et al. 2014), whose n-th output is a hash of key + n * GAMMA.
It is written as tensor operations on an input of the graph, so every mode draws the same bits.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx

from qablate.agents.engine.tracing import get_example_inputs, record_operations, run_graph
from qablate.errors import InputError
from qablate.rng import derive_seed
from qablate.task import Ints

# The unsigned constants of SplitMix64, as int64. Multiplication wraps around.
GAMMA = 0x9E3779B97F4A7C15 - 2**64
MIX_STEPS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64))


def create_sampler_states(seeds: Iterable[int], stream_name: str) -> Ints:
    """Create the `sampler_states` of `bind_program`.

    Args:
        seeds: The S run seeds, such as `Stack.seeds`.
        stream_name: The name of the stream, such as "update". Streams with different names are
            independent.

    Returns:
        [S, 2]: the key of each lane, and the number of values that it has drawn.
    """
    return np.array([(derive_seed(seed, stream_name), 0) for seed in seeds], np.int64)


def find_random_operations(graph: fx.Graph) -> list[Any]:
    return [node.target for node in graph.nodes if _is_random(node.target)]


def replace_random_operations(graph: fx.Graph) -> fx.Graph:
    """Return a graph with one more input and output, which are the [2] sampler state."""

    def run_with_sampler(*inputs: Tensor) -> list[Tensor]:
        sampler = _Sampler(inputs[-1])
        results = run_graph(graph, inputs[:-1], sampler.replace_operation)
        return [*results, inputs[-1] + torch.tensor([0, sampler.value_count])]

    state = torch.zeros(2, dtype=torch.int64)
    return record_operations(run_with_sampler, [*get_example_inputs(graph), state])


def _is_random(target: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(target, "tags", ())


class _Sampler:
    def __init__(self, state: Tensor) -> None:
        self._key, self._counter = state
        self.value_count = 0

    def replace_operation(self, operation: Any) -> Callable[..., Any]:
        return functools.partial(self._call, operation) if _is_random(operation) else operation

    def _call(self, operation: Any, *args: Any, **kwargs: Any) -> Any:
        schema = operation._schema.arguments
        arguments = {x.name: x.default_value for x in schema if x.has_default_value()}
        arguments |= dict(zip((x.name for x in schema), args, strict=False)) | kwargs
        if arguments.get("generator") is not None:
            raise InputError(
                f"a traced method draws from its run's own stream, but passes a generator to "
                f"{operation}; remove that argument"
            )
        name = operation.overloadpacket.__name__
        template = arguments.get("out", arguments.get("self"))
        dtype = kwargs.get("dtype") or (None if template is None else template.dtype)
        values = self._sample(name.removesuffix("_").removesuffix("_like"), arguments, dtype)
        if operation._schema.is_mutable:
            return template.copy_(values)  # type: ignore[union-attr]
        if dtype is None or name == "multinomial":
            return values
        if template is None or template.is_contiguous():
            return values.to(dtype)
        # Views of the result were traced for the strides that `template` gives it.
        return torch.empty_like(template, dtype=dtype).copy_(values)

    def _sample(self, name: str, arguments: dict[str, Any], dtype: torch.dtype | None) -> Any:
        get = arguments.get
        tensors = [x for x in map(get, ("self", "mean", "std")) if isinstance(x, Tensor)]
        shape = get("size") or torch.broadcast_tensors(*tensors, torch.empty(()))[0].shape
        match name:
            case "rand":
                return self._sample_unit(shape, dtype)
            case "uniform":
                low, high = arguments["from"], arguments["to"]
                return low + (high - low) * self._sample_unit(shape, dtype)
            case "randn":
                return self._sample_normal(shape, dtype)
            case "normal":
                return arguments["mean"] + arguments["std"] * self._sample_normal(shape, dtype)
            case "exponential":
                return self._sample_exponential(shape, dtype) / arguments["lambd"]
            case "bernoulli":
                return (
                    self._sample_unit(shape, dtype) < arguments["p" if "p" in arguments else "self"]
                )
            case "native_dropout":
                p = 0 if arguments["train"] is False else arguments["p"]
                mask = self._sample_unit(arguments["input"].shape, dtype) >= p
                return arguments["input"] * mask * (1 / (1 - p) if p < 1 else 0), mask
            case "randint":
                low, high = get("low", 0), arguments["high"]
                return low + _shift_right(self._sample_bits(shape), 1) % (high - low)
            case "randperm":
                return self._sample_bits([arguments["n"]]).argsort()
            case "multinomial":  # the smallest of exponential / weight is a categorical sample
                weights, count = arguments["self"], arguments["num_samples"]
                if count > 1 and not arguments["replacement"]:
                    return (weights / self._sample_exponential(shape, dtype)).topk(count).indices
                noise = self._sample_exponential([*shape[:-1], count, shape[-1]], dtype)
                return (weights.unsqueeze(-2) / noise).argmax(-1)
        raise InputError(
            f"a traced method calls aten.{name}, which cannot draw from its run's own stream; use "
            "rand, randn, randint, randperm, normal, bernoulli, multinomial or dropout"
        )

    def _sample_bits(self, shape: Sequence[int]) -> Tensor:
        start = self.value_count + 1
        self.value_count += math.prod(shape)
        counters = self._counter + torch.arange(start, self.value_count + 1).view(shape)
        bits = self._key + counters * GAMMA
        for shift, multiplier in MIX_STEPS:
            bits = (bits ^ _shift_right(bits, shift)) * multiplier
        return bits ^ _shift_right(bits, 31)

    def _sample_unit(self, shape: Sequence[int], dtype: torch.dtype | None) -> Tensor:
        """Sample from the open interval (0, 1), at the midpoints of equal subintervals."""
        bits = self._sample_bits(shape)
        if dtype == torch.float64:
            return (_shift_right(bits, 12).double() + 0.5) * 2.0**-52
        return (_shift_right(bits, 41).int().float() + 0.5) * 2.0**-23

    def _sample_normal(self, shape: Sequence[int], dtype: torch.dtype | None) -> Tensor:
        return (2 * self._sample_unit(shape, dtype) - 1).erfinv() * math.sqrt(2)

    def _sample_exponential(self, shape: Sequence[int], dtype: torch.dtype | None) -> Tensor:
        return -self._sample_unit(shape, dtype).log()


def _shift_right(bits: Tensor, count: int) -> Tensor:
    """A logical shift. torch shifts signed integers arithmetically."""
    return (bits >> count) & (2 ** (64 - count) - 1)
