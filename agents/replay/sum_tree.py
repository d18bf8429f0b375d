"""A sum tree of priorities, stored in one array.

Node 1 is the root, node n has the children 2n and 2n + 1, and the second half of the array holds
one leaf per replay slot. Node 0 holds the maximum priority so far. A batch traverses the tree one
level at a time, so that its memory accesses overlap.
"""

import numpy as np

from qablate.kernel import kernel
from qablate.rng import RngState, sample_unit
from qablate.task import Floats, Ints


def get_tree_size(slot_count: int) -> int:
    return 2 << (slot_count - 1).bit_length()


def create_sum_trees(lane_count: int, slot_count: int) -> Floats:
    """[S, tree size]: empty trees whose initial maximum priority is 1."""
    trees = np.zeros((lane_count, get_tree_size(slot_count)))
    trees[:, 0] = 1
    return trees


@kernel
def add_max_priority(tree: Floats, slot: int, evicted_slot: int) -> None:
    """Set the priority of `slot` to the maximum so far, and that of `evicted_slot` to 0."""
    for leaf, priority in ((slot, tree[0]), (evicted_slot, 0.0)):
        node = len(tree) // 2 + leaf
        subtree_sum = tree[node] = priority
        while node > 1:
            subtree_sum += tree[node ^ 1]
            node >>= 1
            tree[node] = subtree_sum


@kernel
def sample_stratified(
    tree: Floats, rng_state: RngState, batch_indices: Ints, priorities: Floats
) -> None:
    """Sample one slot from each of B equal strata of the total priority.

    Writes the slots to `batch_indices` [B], and their priorities to `priorities` [B].
    """
    batch_size, leaf_count = len(batch_indices), len(tree) // 2
    offsets = np.empty(batch_size)
    for i in range(batch_size):
        offsets[i] = (i + sample_unit(rng_state)) * (tree[1] / batch_size)
        batch_indices[i] = 1
    while batch_indices[0] < leaf_count:
        for i in range(batch_size):
            left_child = np.uint64(2 * batch_indices[i])
            left_sum = tree[left_child]
            # The second condition keeps rounding error from selecting an empty subtree.
            go_right = (offsets[i] >= left_sum) & (tree[left_child + np.uint64(1)] > 0)
            offsets[i] -= left_sum * go_right
            batch_indices[i] = 2 * batch_indices[i] + go_right
    for i in range(batch_size):
        priorities[i] = tree[batch_indices[i]]
        batch_indices[i] -= leaf_count


@kernel
def set_priorities(tree: Floats, batch_indices: Ints, priorities: Floats) -> None:
    leaf_count = len(tree) // 2
    for i in range(len(batch_indices)):
        tree[leaf_count + batch_indices[i]] = priorities[i]
        tree[0] = max(tree[0], priorities[i])
    level = 1
    while leaf_count >> level:
        for i in range(len(batch_indices)):
            node = np.uint64((leaf_count + batch_indices[i]) >> level)
            tree[node] = tree[node + node] + tree[node + node + np.uint64(1)]
        level += 1
