"""Lowers a traced graph node by node.

Views, constants and repeated operations need no code. Any other operation uses its entry in
`LOWERINGS`, or else torch's decomposition into such operations, or else a call of torch.
"""

import functools
import operator
from collections.abc import Callable, Hashable
from typing import Any

from torch import Tensor, fx
from torch._decomp import decomposition_table

from qablate.agents.engine.compiler.builder import NATIVE_DTYPES
from qablate.agents.engine.compiler.expressions import create_constant
from qablate.agents.engine.compiler.indices import create_indices, get_axes
from qablate.agents.engine.compiler.statements import Assignment, Buffer, TorchCall
from qablate.agents.engine.lowering import indexing, reductions, slicing, windows  # noqa: F401
from qablate.agents.engine.lowering.pointwise import lower_copy
from qablate.agents.engine.lowering.values import (
    LOWERINGS,
    UnsupportedError,
    Value,
    allocate_value,
    define_value,
)
from qablate.agents.engine.tracing import (
    get_example_inputs,
    get_output_nodes,
    list_tensors,
    record_operations,
    remove_mutations,
)

# These read only the shape and the dtype of their tensor argument.
_FILL_OPERATIONS = {"ones_like", "zeros_like", "full_like", "new_ones", "new_zeros", "new_full"}
_EMPTY_OPERATIONS = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}


def lower_graph(graph: fx.Graph, output_indices: list[int]) -> list[Assignment]:
    """Return the assignments of the results of `graph` to the arguments `output_indices`."""
    arguments = [allocate_value(x.shape, x.dtype) for x in get_example_inputs(graph)]
    for index, argument in enumerate(arguments):
        argument.buffer.argument_index = index
    results = _GraphLowering().lower_nodes(graph, arguments)
    # Results go through temporaries, so that all reads of an argument can precede its write.
    # Fusion removes the temporary wherever it can write in place.
    pairs = [
        (arguments[index], result) for index, result in zip(output_indices, results, strict=True)
    ]
    copies = [
        (x, define_value(x.shape, lambda i, x=x, result=result: result.load(i).cast(x.dtype)))  # type: ignore[misc]
        for x, result in pairs
        if x.buffer.size
    ]
    assignments = []
    for argument, copy in copies:
        indices = create_indices(argument.shape)
        target, value = (x.buffer.load(x.locate(indices)) for x in (argument, copy))
        assignments.append(Assignment(target, value, get_axes(indices)))
    return assignments


class _GraphLowering:
    """Every `Value` has the strides of its example tensor, so a view's example describes it."""

    def __init__(self) -> None:
        self._results: dict[Hashable, Any] = {}
        self._constant_buffers: set[Buffer] = set()
        self._active_decompositions: set[Any] = set()

    def lower_nodes(self, graph: fx.Graph, arguments: list[Value]) -> list[Value]:
        values: dict[fx.Node, Any] = dict(
            zip(graph.find_nodes(op="placeholder"), arguments, strict=True)
        )
        for node in graph.nodes:
            if node.op in ("call_function", "get_attr"):
                values[node] = self._lower_node(node, values)
        return [values[node] for node in get_output_nodes(graph)]

    def _lower_node(self, node: fx.Node, values: dict[fx.Node, Any]) -> Any:
        args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)
        if node.target is operator.getitem:
            _recompute_example(node)
            return operator.getitem(*args)
        example, name = node.meta["val"], _get_name(node.target)
        sources = {x: values[x] for x in node.all_input_nodes}
        if name in _EMPTY_OPERATIONS:
            return self._lower_constant(example.zero_())
        is_constant = self._constant_buffers.issuperset(x.buffer for x in sources.values())
        if node.op == "call_function" and (is_constant or name in _FILL_OPERATIONS):
            return _map_tensors(self._lower_constant, _recompute_example(node))
        if is_constant or not any(x.numel() for x in list_tensors(example)):
            return _map_tensors(self._lower_constant, example)
        for source, value in sources.items():
            base = source.meta["val"]
            if all(_is_view(tensor, base) for tensor in list_tensors(example)):
                return _map_tensors(functools.partial(_create_view, value, base), example)
        strides = [x.stride() for x in list_tensors(example)]  # equal constants may differ in them
        key = (node.target, *_describe_arguments(node, values), *strides)
        if key not in self._results:
            try:
                self._results[key] = self._lower_natively(node, args, kwargs, sources)
            except UnsupportedError:
                if self._active_decompositions:
                    raise
                self._results[key] = _create_torch_call(node, sources)
        return self._results[key]

    def _lower_natively(
        self, node: fx.Node, args: Any, kwargs: Any, sources: dict[fx.Node, Value]
    ) -> Any:
        example = node.meta["val"]
        dtypes = [x.dtype for x in sources.values()] + [x.dtype for x in list_tensors(example)]
        if not NATIVE_DTYPES.issuperset(dtypes):
            raise UnsupportedError
        if lowering := LOWERINGS.get(_get_name(node.target)):
            result = lowering(example, *args, **kwargs)
        else:
            result = self._lower_decomposition(node, sources)
        if isinstance(example, Tensor):
            return _match_strides(result, example)
        return [
            None if y is None else _match_strides(x, y)
            for x, y in zip(result, example, strict=True)
        ]

    def _lower_decomposition(self, node: fx.Node, sources: dict[fx.Node, Value]) -> Any:
        decompose = decomposition_table.get(node.target)  # type: ignore[call-overload]
        if decompose is None or node.target in self._active_decompositions:
            raise UnsupportedError
        example = node.meta["val"]

        def call_decomposition(*tensors: Tensor) -> list[Tensor]:
            args, kwargs = fx.map_arg(
                (node.args, node.kwargs), dict(zip(sources, tensors, strict=True)).__getitem__
            )
            result = decompose(*args, **kwargs)
            if isinstance(example, Tensor):
                return [result.view(example.shape)]
            return [x.view(y.shape) for x, y in zip(result, example, strict=True) if y is not None]

        try:
            graph = remove_mutations(
                record_operations(call_decomposition, [x.meta["val"] for x in sources])
            )
        except Exception as error:  # a decomposition may reject what the operation itself accepts
            raise UnsupportedError from error
        self._active_decompositions.add(node.target)
        try:
            results = iter(self.lower_nodes(graph, list(sources.values())))
        finally:
            self._active_decompositions.remove(node.target)
        return _map_tensors(lambda _: next(results), example)

    def _lower_constant(self, tensor: Tensor) -> Value:
        value = allocate_value(tensor.shape, tensor.dtype, tensor.stride())
        value.buffer.constant = tensor
        if tensor.numel() and tensor.dtype in NATIVE_DTYPES:
            first = tensor[(0,) * tensor.ndim]
            if (tensor == first).all():
                element = create_constant(first.item(), tensor.dtype)
                value = self._results.setdefault(
                    (element, tensor.shape), define_value(tensor.shape, lambda _: element)
                )
        self._constant_buffers.add(value.buffer)
        return value


def _create_torch_call(node: fx.Node, sources: dict[fx.Node, Value]) -> Any:
    """The call reads and writes only the workspace, so its alignment is the same in every lane."""
    inputs = {source: define_value(x.shape, x.load) for source, x in sources.items()}
    result = _map_tensors(lambda x: allocate_value(x.shape, x.dtype, x.stride()), node.meta["val"])
    outputs = [result] if isinstance(result, Value) else [x for x in result if isinstance(x, Value)]
    operation: Any = node.target

    def bind_call(get_memory: Callable[[Buffer], Tensor]) -> Callable[[], None]:
        def create_view(value: Value) -> Tensor:
            return get_memory(value.buffer).as_strided(value.shape, value.strides)

        args, kwargs = fx.map_arg((node.args, node.kwargs), lambda x: create_view(inputs[x]))
        destinations = [create_view(value) for value in outputs]

        def call_operation() -> None:
            tensors = list_tensors(operation(*args, **kwargs))
            for destination, tensor in zip(destinations, tensors, strict=True):
                destination.copy_(tensor)

        return call_operation

    call = TorchCall(
        str(operation), [x.buffer for x in inputs.values()], [x.buffer for x in outputs], bind_call
    )
    for buffer in call.outputs:
        buffer.writers.append(call)
    return result


def _recompute_example(node: fx.Node) -> Any:
    """The tracer discards the elements of a large `ones_like(input)`, which folding needs."""
    args, kwargs = fx.map_arg((node.args, node.kwargs), lambda source: source.meta["val"])
    node.meta["val"] = node.target(*args, **kwargs)  # type: ignore[operator]
    return node.meta["val"]


def _get_name(target: Any) -> str:
    is_builtin = getattr(target, "namespace", None) in ("aten", "prims")
    return target.overloadpacket.__name__ if is_builtin else ""


def _is_view(tensor: Tensor, base: Tensor) -> bool:
    return tensor.untyped_storage() is base.untyped_storage() and tensor.dtype == base.dtype


def _create_view(value: Value, base: Tensor, view: Tensor) -> Value:
    offset = value.offset + int(view.storage_offset() - base.storage_offset())
    return Value(value.buffer, tuple(view.shape), view.stride(), offset)


def _match_strides(value: Value, example: Tensor) -> Value:
    if (value.shape, value.strides, value.dtype) == (
        example.shape,
        example.stride(),
        example.dtype,
    ):
        return value
    return lower_copy(example, value)


def _describe_arguments(node: fx.Node, values: dict[fx.Node, Any]) -> list[Hashable]:
    """Return the tensor arguments of `node`, and then the text of its other arguments."""
    tensors: list[Hashable] = []
    others = fx.map_arg((node.args, node.kwargs), lambda x: tensors.append(values[x]) or "tensor")  # type: ignore[func-returns-value]
    return [*tensors, repr(others)]


def _map_tensors(function: Callable[[Tensor], Any], result: Any) -> Any:
    if isinstance(result, Tensor):
        return function(result)
    return [function(x) if isinstance(x, Tensor) else x for x in result]
