"""Enumerates the discrete actions of an action space, and assigns its parameters to them."""

import itertools
import math
import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from qablate.envs.base import compute_slices
from qablate.errors import InputError, SettingError

MAX_ACTIONS = 1 << 16

_DISCRETE_TYPES = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_SUPPORTED_SPACES_HINT = (
    "Use Discrete, MultiDiscrete or MultiBinary; a Tuple or Dict of those and Boxes; or, as the "
    "whole action_space, a OneOf of any of these"
)

type SpacePath = tuple[Any, ...]  # the indices and keys of a leaf in a nested space
type Space = spaces.Space[Any]
type ParameterIndices = tuple[tuple[int, ...], ...]


class Branch(NamedTuple):
    """A whole action space, or one alternative of a OneOf.

    Its actions are the combinations of the values of its discrete spaces, in C order.

    Attributes:
        label: The expression for `space` in messages.
        discrete_spaces: The discrete leaves, by path within `space`.
        boxes: The other leaves, in the order of the flat parameters.
    """

    space: Space
    label: str
    discrete_spaces: dict[SpacePath, Any]
    boxes: dict[SpacePath, spaces.Box]

    @property
    def component_sizes(self) -> tuple[int, ...]:
        """The number of values of each scalar component of the discrete spaces."""
        return tuple(itertools.chain(*map(get_component_sizes, self.discrete_spaces.values())))

    @property
    def action_count(self) -> int:
        return math.prod(self.component_sizes)

    @property
    def parameter_count(self) -> int:
        return sum(box.low.size for box in self.boxes.values())


class ActionLayout(NamedTuple):
    branches: list[Branch]
    is_one_of: bool
    parameter_indices: ParameterIndices  # for each action of all branches
    action_names: tuple[str, ...] | None


def get_children(space: spaces.Tuple | spaces.Dict) -> Mapping[Any, Space]:
    return space.spaces if isinstance(space, spaces.Dict) else dict(enumerate(space.spaces))


def find_leaves(space: Space, path: SpacePath = ()) -> dict[SpacePath, Any]:
    """Return the subspaces of `space` that are neither a Tuple nor a Dict, by path."""
    if not isinstance(space, spaces.Tuple | spaces.Dict):
        return {path: space}
    subtrees = (find_leaves(child, (*path, key)) for key, child in get_children(space).items())
    return {leaf_path: leaf for subtree in subtrees for leaf_path, leaf in subtree.items()}


def format_path(root: str, path: SpacePath) -> str:
    return root + "".join(f"[{key!r}]" for key in path)


def get_component_sizes(space: Any) -> list[int]:
    """Return the number of values of each scalar component of a discrete space."""
    if isinstance(space, spaces.MultiBinary):
        return [2] * math.prod(space.shape)
    return np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()


def compute_consecutive_indices(parameter_sizes: Sequence[int]) -> ParameterIndices:
    return tuple(tuple(range(span.start, span.stop)) for span in compute_slices(parameter_sizes))


def read_action_layout(
    space: Space,
    parameter_sizes: Sequence[int] | None = None,
    parameter_indices: Sequence[Sequence[int]] | None = None,
) -> ActionLayout:
    """Assign parameters by `parameter_indices`, or else `parameter_sizes`, or else by nesting."""
    branches = _read_branches(space)
    is_one_of = isinstance(space, spaces.OneOf)
    action_count = sum(branch.action_count for branch in branches)
    parameter_count = sum(branch.parameter_count for branch in branches)
    names = None
    if parameter_indices is None and parameter_sizes is None:
        branches, sizes, keys = map(list, zip(*map(_group_boxes, branches), strict=True))
        indices = compute_consecutive_indices(list(itertools.chain(*sizes)))
        names = None if is_one_of else keys[0]
    else:
        if parameter_indices is not None:
            indices = _validate_parameter_indices(parameter_indices, action_count, parameter_count)
        else:
            indices = _validate_parameter_sizes(parameter_sizes, action_count, parameter_count)
        branches = [
            branch._replace(boxes=_order_boxes(branch.space, ()))
            if branch.action_count > 1
            else branch
            for branch in branches
        ]
    return ActionLayout(branches, is_one_of, indices, names)


def _read_branches(space: Space) -> list[Branch]:
    if isinstance(space, spaces.OneOf):
        branches = [
            _read_branch(alternative, f"action_space[{index}]")
            for index, alternative in enumerate(space.spaces)
        ]
    else:
        branches = [_read_branch(space, "action_space")]
        if not branches[0].discrete_spaces:
            raise InputError(
                f"action_space is {space}, which has no discrete part. {_SUPPORTED_SPACES_HINT}. "
                "Gymnasium's DiscretizeAction wrapper turns a bounded Box into a Discrete: list it "
                "in wrappers."
            )
    if (action_count := sum(branch.action_count for branch in branches)) > MAX_ACTIONS:
        count = f"{action_count:,}" if action_count < 10**15 else "more than 10^15"
        raise InputError(
            f"action_space must have at most {MAX_ACTIONS:,} actions, got {count}. Each "
            "combination of discrete values is one action; a gymnasium.ActionWrapper in wrappers "
            "can expose a subset."
        )
    return branches


def _read_branch(space: Space, label: str) -> Branch:
    leaves = find_leaves(space)
    for path, leaf in leaves.items():
        if not isinstance(leaf, (spaces.Box, *_DISCRETE_TYPES)):
            raise InputError(
                f"{format_path(label, path)} is a {type(leaf).__name__}, which is not supported "
                f"there. {_SUPPORTED_SPACES_HINT}. Gymnasium's TransformAction wrapper, or a "
                "gymnasium.ActionWrapper listed in wrappers, can map a supported space to it."
            )
    discrete = {path: leaf for path, leaf in leaves.items() if isinstance(leaf, _DISCRETE_TYPES)}
    return Branch(space, label, discrete, _find_boxes(space, ()))


def _group_boxes(branch: Branch) -> tuple[Branch, tuple[int, ...], tuple[str, ...] | None]:
    """Assign Boxes by nesting. Return the reordered branch, parameter sizes and any Dict keys."""
    action_count, parameter_count = branch.action_count, branch.parameter_count
    if not parameter_count or action_count == 1:
        return branch, (parameter_count,) * action_count, None
    path: SpacePath = ()
    container = branch.space
    while len(children := _get_parameter_children(container)) == 1:
        ((key, container),) = children.items()
        path = (*path, key)
    if len(children) != action_count:
        raise InputError(
            f"{branch.label} is {branch.space}, which does not assign its {parameter_count} "
            f"parameters to its {action_count} actions. Add parameter_indices, a list of the "
            "parameters that each action uses such as [[0], [0, 1], []], to the environment's "
            "manifest entry, or define an attribute of that name."
        )
    keys = _order_keys(container)
    groups = [_find_boxes(children[key], (*path, key)) for key in keys]
    sizes = tuple(sum(box.low.size for box in group.values()) for group in groups)
    boxes = {leaf_path: box for group in groups for leaf_path, box in group.items()}
    names = tuple(map(str, keys)) if isinstance(container, spaces.Dict) else None
    return branch._replace(boxes=boxes), sizes, names


def _find_boxes(space: Space, path: SpacePath) -> dict[SpacePath, spaces.Box]:
    leaves = find_leaves(space, path)
    return {leaf_path: leaf for leaf_path, leaf in leaves.items() if isinstance(leaf, spaces.Box)}


def _get_parameter_children(space: Space) -> dict[Any, Space]:
    """Return the children of a container, except those that hold only discrete spaces."""
    children = get_children(space) if isinstance(space, spaces.Tuple | spaces.Dict) else {}
    return {
        key: child
        for key, child in children.items()
        if _find_boxes(child, ()) or not find_leaves(child)
    }


def _order_boxes(space: Space, path: SpacePath) -> dict[SpacePath, spaces.Box]:
    """Return the Boxes of `space` in their declared order, at every level of nesting."""
    if isinstance(space, spaces.Box):
        return {path: space}
    children = _get_parameter_children(space)
    groups = (_order_boxes(children[key], (*path, key)) for key in _order_keys(space))
    return {leaf_path: box for group in groups for leaf_path, box in group.items()}


def _order_keys(space: Space) -> list[Any]:
    """Return the keys of the parameter children in declared order, which a sorted Dict has lost."""
    keys = list(_get_parameter_children(space))
    if not isinstance(space, spaces.Dict):
        return keys
    if len({re.sub(r"\d+", "0", str(key)) for key in keys}) <= 1:
        return sorted(keys, key=lambda key: list(map(int, re.findall(r"\d+", str(key)))))
    names = list(map(str, keys))
    if not space.sort_keys or names != sorted(names):
        return keys
    raise InputError(
        f"the order of the action parameters {', '.join(names)} is ambiguous, because Gymnasium "
        "sorts the keys of a Dict. List them in the order of the actions and pass sort_keys=False, "
        "put them in a Tuple, or number their keys (parameters_0, parameters_1, ...)."
    )


def _validate_parameter_sizes(
    parameter_sizes: Any, action_count: int, parameter_count: int
) -> ParameterIndices:
    sizes = np.asarray(parameter_sizes, object)
    are_counts = all(isinstance(size, int | np.integer) and size >= 0 for size in sizes.flat)
    is_well_formed = are_counts and sizes.shape == (action_count,)
    if is_well_formed and sizes.sum() == parameter_count:
        return compute_consecutive_indices(list(map(int, sizes)))
    hint = (
        " For parameters shared between actions, set parameter_indices in the environment's "
        "manifest entry, such as [[0], [0, 1], []]."
    )
    raise InputError(
        f"parameter_sizes must be {action_count} non-negative integers, one for each action, that "
        f"sum to the {parameter_count} parameters of action_space, got {parameter_sizes}."
        f"{hint if is_well_formed and sizes.sum() > parameter_count else ''}"
    )


def _validate_parameter_indices(
    parameter_indices: Any, action_count: int, parameter_count: int
) -> ParameterIndices:
    try:
        indices = tuple(tuple(map(operator.index, entry)) for entry in parameter_indices)
    except TypeError:
        indices = ()
    used_indices = set(itertools.chain(*indices))
    if len(indices) != action_count:
        expected = f"be {action_count} lists of integers, one for each action"
    elif not used_indices <= set(range(parameter_count)):
        expected = f"be in [0, {parameter_count}), the parameters of action_space"
    elif any(len(set(entry)) < len(entry) for entry in indices):
        expected = "not repeat an index within one action"
    elif unused_indices := set(range(parameter_count)) - used_indices:
        expected = f"assign parameter {min(unused_indices)} to at least one action"
    else:
        return indices
    raise SettingError("parameter_indices", f"must {expected}, got {parameter_indices}")
