"""Converts between elements of an action space and (action index, flat parameters)."""

import bisect
import functools
import itertools
import operator
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from qablate.envs.adapters.action_layout import (
    ActionLayout,
    Branch,
    SpacePath,
    format_path,
    get_children,
    get_component_sizes,
)
from qablate.envs.base import compute_slices
from qablate.errors import InputError
from qablate.task import Floats

type _Builder = Callable[[int, Floats], Any]


class ActionCodec:
    """The actions and parameters of the branches of `layout` are numbered consecutively."""

    def __init__(self, layout: ActionLayout) -> None:
        self._layout = layout
        branches = layout.branches
        action_slices = compute_slices([branch.action_count for branch in branches])
        self._first_actions = [span.start for span in action_slices]
        self._parameter_slices = compute_slices([branch.parameter_count for branch in branches])
        self._codecs = [_BranchCodec(branch) for branch in branches]
        space, self._discrete_values = branches[0].space, range(0)
        if isinstance(space, spaces.Discrete) and not layout.is_one_of:
            self._discrete_values = range(space.start, space.start + space.n)
        self.build: _Builder = self._build_one_of if layout.is_one_of else self._codecs[0].build
        """Return the element for a valid action index and clipped parameters [P]."""

    def parse(self, action: Any, parameters: Floats) -> int:
        """Invert `build`: write `parameters` [P], and return the action index.

        Raises InputError if `action` is not in the space. The bounds of the parameters that the
        action does not use are not checked.
        """
        if isinstance(action, int | np.integer) and int(action) in self._discrete_values:
            return int(action) - self._discrete_values.start  # the common case, without arrays
        branch_index, label = 0, "action"
        if self._layout.is_one_of:
            _validate_length(action, 2, label, "(index, value) for a OneOf")
            selector = spaces.Discrete(len(self._codecs))
            (branch_index,) = _parse_discrete(action[0], selector, "action[0]")
            action, label = action[1], "action[1]"
        codec, span = self._codecs[branch_index], self._parameter_slices[branch_index]
        action_index = self._first_actions[branch_index] + codec.parse(
            action, parameters[span], label
        )
        used_indices = [i - span.start for i in self._layout.parameter_indices[action_index]]
        codec.validate_bounds(parameters[span], used_indices, label)
        return action_index

    def _build_one_of(self, action_index: int, parameters: Floats) -> Any:
        index = bisect.bisect(self._first_actions, action_index) - 1
        return index, self._codecs[index].build(
            action_index - self._first_actions[index], parameters[self._parameter_slices[index]]
        )


class _BranchCodec:
    def __init__(self, branch: Branch) -> None:
        self._branch = branch
        box_sizes = [box.low.size for box in branch.boxes.values()]
        self._box_slices = dict(zip(branch.boxes, compute_slices(box_sizes), strict=True))
        self._component_sizes = branch.component_sizes
        component_counts = [len(get_component_sizes(s)) for s in branch.discrete_spaces.values()]
        self._component_slices = dict(
            zip(branch.discrete_spaces, compute_slices(component_counts), strict=True)
        )
        self.build = self._create_builder(branch.space, ())

    def parse(self, action: Any, parameters: Floats, label: str) -> int:
        values = _split_element(action, self._branch.space, (), label)
        for path, box in self._branch.boxes.items():
            array = _parse_numbers(values[path], box, format_path(label, path))
            parameters[self._box_slices[path]] = array
        components = itertools.chain.from_iterable(
            _parse_discrete(values[path], space, format_path(label, path))
            for path, space in self._branch.discrete_spaces.items()
        )
        action_index = 0
        for component, size in zip(components, self._component_sizes, strict=True):
            action_index = action_index * size + component
        return action_index

    def validate_bounds(self, parameters: Floats, used_indices: list[int], label: str) -> None:
        for path, box in self._branch.boxes.items():
            span = self._box_slices[path]
            if not (
                offsets := [i - span.start for i in used_indices if span.start <= i < span.stop]
            ):
                continue
            values = parameters[span]
            # Compared in the Box's dtype, since 0.1 is below float32(0.1).
            with np.errstate(over="ignore"):
                rounded = values.astype(box.dtype) if box.dtype.kind == "f" else np.rint(values)
            is_valid = (box.low.ravel() <= rounded) & (rounded <= box.high.ravel())
            if box.dtype.kind != "f":
                is_valid &= rounded == values
            if not is_valid[offsets].all():
                raise _create_error(format_path(label, path), values.tolist(), f"a member of {box}")

    def _create_builder(self, space: Any, path: SpacePath) -> _Builder:
        """Resolve the structure of `space` once, because the result is called at every step."""
        if path in self._box_slices:
            return _create_box_builder(space, self._box_slices[path])
        if path in self._component_slices:
            return self._create_discrete_builder(space, self._component_slices[path])
        children = get_children(space)
        builders = {key: self._create_builder(children[key], (*path, key)) for key in children}
        if isinstance(space, spaces.Dict):
            return lambda index, values: {key: b(index, values) for key, b in builders.items()}
        if len(children) > 1 and all(map(_is_float32_vector, children.values())):
            get_slices = operator.itemgetter(*(self._box_slices[*path, key] for key in children))
            return lambda _, values: get_slices(values.astype(np.float32))
        if len(children) == 2:
            first, second = builders.values()
            return lambda index, values: (first(index, values), second(index, values))
        return lambda index, values: tuple([build(index, values) for build in builders.values()])

    def _create_discrete_builder(self, space: Any, span: slice) -> _Builder:
        sizes = self._component_sizes
        if isinstance(space, spaces.Discrete):
            start, size = int(space.start), int(space.n)
            stride = functools.reduce(operator.mul, sizes[span.stop :], 1)
            return lambda index, _: start + index // stride % size
        components = np.indices(sizes).reshape(len(sizes), -1)[span].T
        table = (components.reshape(-1, *space.shape) + getattr(space, "start", 0)).astype(
            space.dtype
        )
        return lambda index, _: table[index].copy()


def _is_float32_vector(space: Any) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.float32 and len(space.shape) == 1


def _create_box_builder(box: Any, span: slice) -> _Builder:
    dtype, shape = box.dtype, box.shape
    if dtype.kind != "f":
        return lambda _, values: np.rint(values[span]).astype(dtype).reshape(shape)
    if len(shape) == 1:
        return lambda _, values: values[span].astype(dtype)
    return lambda _, values: values[span].astype(dtype).reshape(shape)


def _split_element(element: Any, space: Any, path: SpacePath, root: str) -> dict[SpacePath, Any]:
    """Return the part of `element` for each leaf of `space`, by path."""
    if not isinstance(space, spaces.Tuple | spaces.Dict):
        return {path: element}
    children = get_children(space)
    if isinstance(space, spaces.Tuple):
        _validate_length(element, len(children), format_path(root, path), space)
    elif not isinstance(element, Mapping) or element.keys() != children.keys():
        expected = f"a dict with the keys {list(children)}"
        raise _create_error(format_path(root, path), element, expected)
    parts: dict[SpacePath, Any] = {}
    for key, child in children.items():
        parts |= _split_element(element[key], child, (*path, key), root)
    return parts


def _validate_length(element: Any, length: int, label: str, description: object) -> None:
    is_sequence = isinstance(element, tuple | list) or getattr(element, "ndim", 0) > 0
    if not is_sequence or len(element) != length:
        raise _create_error(label, element, f"a tuple of length {length}: {description}")


def _parse_numbers(value: Any, space: Any, label: str) -> Floats:
    """Return `value` as a flat array. Its shape may differ from the space's by axes of size 1."""
    try:
        array = np.asarray(value)
    except ValueError:  # a ragged list
        array = np.array(None)
    shape = tuple(size for size in space.shape if size != 1)
    if array.dtype.kind not in "biuf" or array.squeeze().shape != shape:
        raise _create_error(label, value, f"a member of {space}")
    return array.ravel().astype(float)


def _parse_discrete(value: Any, space: Any, label: str) -> list[int]:
    """Return the zero-based components of an element of a discrete space."""
    offsets = (_parse_numbers(value, space, label) - np.ravel(getattr(space, "start", 0))).tolist()
    sizes = get_component_sizes(space)
    if not all(0 <= x < size and x.is_integer() for x, size in zip(offsets, sizes, strict=True)):
        raise _create_error(label, value, f"a member of {space}")
    return list(map(int, offsets))


def _create_error(label: str, value: Any, expected: str) -> InputError:
    return InputError(f"the policy returned {label} = {reprlib.repr(value)}; expected {expected}")
