"""Records the ATen operations of a function as a graph without mutation.

Unlike `make_fx`, it runs on real tensors only, so it needs neither fake tensors nor Dynamo, whose
imports alone take seconds. Each node has an example value in `meta["val"]`, whose layout and
aliasing are exact. Its elements are meaningful only if it depends on no input.
"""

import mmap
import operator
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tensor, UntypedStorage, fx
from torch._ops import OpOverload
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakTensorKeyDictionary

from qablate.agents.engine.tracing_context import configure_for_tracing
from qablate.errors import InputError

aten = torch.ops.aten

MAX_EXAMPLE_BYTES = 2**16

type FlatFunction = Callable[..., Sequence[Tensor]]


def record_operations(function: FlatFunction, example_inputs: Sequence[Tensor]) -> fx.Graph:
    """Trace `function`, in-place operations included. Other tensors become `get_attr` nodes."""
    tracer = _Tracer(example_inputs)
    with configure_for_tracing(), _MethodInterceptor(tracer), tracer:
        results = function(*example_inputs)
    tracer.graph.output(tracer.convert_arguments(list(results)))
    return tracer.graph


def remove_mutations(graph: fx.Graph) -> fx.Graph:
    """Return an equivalent graph without in-place operations and without dead code."""
    if any(isinstance(x.target, OpOverload) and x.target._schema.is_mutable for x in graph.nodes):
        source = graph
        function = torch.func.functionalize(
            lambda *inputs: run_graph(source, [tensor.clone() for tensor in inputs])
        )
        graph = record_operations(function, get_example_inputs(graph))
    for node in reversed(graph.nodes):
        if not node.users and node.op in ("call_function", "get_attr"):
            graph.erase_node(node)
    return graph


def run_graph(
    graph: fx.Graph, inputs: Sequence[Tensor], replace: Callable[[Any], Any] = lambda target: target
) -> list[Tensor]:
    """Interpret `graph`, calling `replace(target)` in place of each node's target."""
    values: dict[fx.Node, Any] = dict(zip(graph.find_nodes(op="placeholder"), inputs, strict=True))
    for node in graph.nodes:
        if node.op == "get_attr":
            values[node] = node.meta["val"]
        elif node.op == "call_function":
            args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)
            values[node] = replace(node.target)(*args, **kwargs)
    return [values[node] for node in get_output_nodes(graph)]


def get_example_inputs(graph: fx.Graph) -> list[Tensor]:
    return [node.meta["val"] for node in graph.find_nodes(op="placeholder")]


def get_output_nodes(graph: fx.Graph) -> list[fx.Node]:
    return graph.output_node().args[0]  # type: ignore[return-value]


def create_module(graph: fx.Graph) -> fx.GraphModule:
    """Generate Python code for a copy of `graph` that has no example values."""
    constants = {node.target: node.meta["val"] for node in graph.find_nodes(op="get_attr")}
    copy = fx.Graph()
    copy.output(copy.graph_copy(graph, {}))
    for node in copy.nodes:
        node.meta.clear()
    return fx.GraphModule(constants, copy)


class _Tracer(TorchDispatchMode):
    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.graph = fx.Graph()
        self._nodes = WeakTensorKeyDictionary()
        self._captured_storages: WeakSet[UntypedStorage] = WeakSet()
        # Maps each storage that depends on an input to that of its example values, if they differ.
        self._variable_storages: WeakKeyDictionary[UntypedStorage, UntypedStorage | None]
        self._variable_storages = WeakKeyDictionary({x.untyped_storage(): None for x in inputs})
        for index, tensor in enumerate(inputs):
            self._bind_value(self.graph.placeholder(f"input_{index}"), tensor)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # True would import Dynamo in order to disable it

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is aten.lift_fresh.default:  # from torch.tensor(), whose result may be modified
            func = aten.clone.default
        node = self.graph.call_function(func, *self.convert_arguments((args, kwargs)))
        is_variable = any(map(self.is_variable, list_tensors((args, kwargs))))
        is_variable |= torch.Tag.nondeterministic_seeded in func.tags
        self._validate_call(func, args, is_variable)
        result = func(*args, **kwargs)
        for tensor in list_tensors(result) if is_variable else ():
            if (storage := tensor.untyped_storage()) not in self._variable_storages:
                self._variable_storages[storage] = _map_zero_pages(storage.nbytes())
        self._bind_value(node, result)
        return result

    def convert_arguments(self, arguments: Any) -> Any:
        return fx.node.map_aggregate(
            arguments, lambda x: self._get_node(x) if isinstance(x, Tensor) else x
        )

    def is_variable(self, tensor: Tensor) -> bool:
        return tensor.untyped_storage() in self._variable_storages

    def _get_node(self, tensor: Tensor) -> fx.Node:
        if tensor not in self._nodes:
            name = f"constant_{len(self.graph.nodes)}"
            self._bind_value(self.graph.create_node("get_attr", name), tensor)
            self._captured_storages.add(tensor.untyped_storage())
        return self._nodes[tensor]

    def _bind_value(self, node: fx.Node, value: Any) -> Any:
        """Make `node` the source of `value`, and return its example value."""
        example = value
        if isinstance(value, Tensor):
            self._nodes[value] = node
            if (storage := self._variable_storages.get(value.untyped_storage())) is not None:
                layout = (value.storage_offset(), value.shape, value.stride())
                example = value.new_empty(0).set_(storage, *layout)
        elif isinstance(value, tuple | list):
            example = [
                self._bind_value(self.graph.call_function(operator.getitem, (node, index)), item)
                for index, item in enumerate(value)
            ]
        node.meta["val"] = example
        return example

    def _validate_call(self, func: OpOverload, args: Any, is_variable: bool) -> None:
        if is_variable and torch.Tag.data_dependent_output in func.tags:
            raise InputError(
                f"a traced method cannot read a tensor's value, as `if`, `.item()` and `float()` "
                f"do, but calls {func}; use torch.where"
            )
        has_dynamic_shape = torch.Tag.dynamic_output_shape in func.tags
        if func is aten.index.Tensor:
            masks = [x for x in args[1] if x is not None and x.dtype == torch.bool]
            has_dynamic_shape = any(map(self.is_variable, masks))
        if is_variable and has_dynamic_shape:
            raise InputError(
                f"shapes in a traced method cannot depend on a tensor's value, but it calls "
                f"{func}; multiply by a mask, or use torch.where"
            )
        is_in_place = func._schema.is_mutable and isinstance(args[0], Tensor)
        if is_in_place and args[0].untyped_storage() in self._captured_storages:
            raise InputError(
                f"a traced method must be pure, but calls {func} on a tensor of shape "
                f"{tuple(args[0].shape)} that is not one of its arguments"
            )


class _MethodInterceptor(TorchFunctionMode):
    """Handles the functions that read a tensor's values without an operation that is traced.

    Its presence also disables the fused kernels of torch.nn's attention modules.
    """

    def __init__(self, tracer: _Tracer) -> None:
        super().__init__()
        self._tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.nn.functional.one_hot:  # which would check the range of the indices
            class_count = args[1] if len(args) > 1 else kwargs.get("num_classes", -1)
            if args and class_count > 0:
                return (args[0].unsqueeze(-1) == torch.arange(class_count)).long()
        is_export = func in (Tensor.numpy, Tensor.tolist, Tensor.__array__)
        if is_export and self._tracer.is_variable(torch.func.debug_unwrap(args[0])):
            raise InputError(
                f"a traced method cannot read a tensor's values, but calls Tensor.{func.__name__}; "
                "use torch operations, or wrap the code with torch.library.custom_op"
            )
        return func(*args, **kwargs)


def list_tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _map_zero_pages(byte_count: int) -> UntypedStorage | None:
    """Return zeros that take no memory, in place of a large example that the graph would retain."""
    if byte_count <= MAX_EXAMPLE_BYTES:
        return None
    pages = mmap.mmap(-1, byte_count, access=mmap.ACCESS_COPY)
    return torch.frombuffer(pages, dtype=torch.uint8).untyped_storage()
