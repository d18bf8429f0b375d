"""Pytrees whose leaves have a leading lane axis: stacking them, and reading or writing one lane."""

from collections.abc import Sequence

import torch
from torch.utils._pytree import tree_flatten_with_path, tree_leaves, tree_map

from qablate.agents.base import Mode
from qablate.agents.engine.graph import PyTree
from qablate.errors import InputError
from qablate.rng import derive_seed
from qablate.task import State


def stack_lanes[Tree](lane_trees: Sequence[Tree], mode: Mode) -> Tree:
    device = "cuda" if mode == "cuda" else "cpu"
    return tree_map(lambda *leaves: torch.stack(leaves).to(device), *lane_trees)


def create_weight_generator(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(derive_seed(seed, "weights"))


def copy_lane[Tree](tree: Tree, lane: int) -> Tree:
    return tree_map(lambda leaf: leaf[lane].to("cpu", copy=True), tree)


def count_parameters(tree: PyTree) -> int:
    """The number of elements in one lane of `tree`."""
    return sum(leaf[0].numel() for leaf in tree_leaves(tree))


def read_lane(tree: PyTree, lane: int) -> State:
    """The arrays of `lane`, keyed by their paths in `tree`, such as `q.hidden.0.weight`."""
    return {name: leaf[lane].cpu().numpy() for name, leaf in _flatten_by_name(tree).items()}


def write_lane(tree: PyTree, lane: int, state: State) -> None:
    """The inverse of `read_lane`. Keys of `state` that are not in `tree` are ignored."""
    for name, leaf in _flatten_by_name(tree).items():
        expected_shape = tuple(leaf.shape[1:])
        if name not in state or state[name].shape != expected_shape:
            actual = f"shape {state[name].shape}" if name in state else "no such array"
            raise InputError(
                f"the stored array {name} must have shape {expected_shape} for these settings, "
                f"got {actual}"
            )
        leaf[lane] = torch.tensor(state[name])


def _flatten_by_name(tree: PyTree) -> dict[str, torch.Tensor]:
    return {
        ".".join(str(key).strip(".[]'") for key in path): torch.as_tensor(leaf)
        for path, leaf in tree_flatten_with_path(tree)[0]
    }
