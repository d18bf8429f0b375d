"""Per-lane tensors that are stored with the weights but never trained.

They are the leaves under the dict key `FROZEN`, at any depth of a pytree.
"""

from typing import Any

from torch.utils._pytree import KeyPath, MappingKey, tree_leaves_with_path, tree_map_with_path

FROZEN = "frozen"


def preserve_frozen[Tree](new_tree: Tree, old_tree: Tree) -> Tree:
    """Return `new_tree` with the frozen leaves of `old_tree`.

    Frozen leaves have zero gradients, but weight decay and Polyak averaging would change them.
    """
    return tree_map_with_path(
        lambda path, new, old: old if _is_frozen(path) else new, new_tree, old_tree
    )


def drop_frozen(tree: Any) -> list[Any]:
    """Return the trainable leaves of `tree`."""
    return [leaf for path, leaf in tree_leaves_with_path(tree) if not _is_frozen(path)]


def _is_frozen(path: KeyPath) -> bool:
    return MappingKey(FROZEN) in path[:-1]
