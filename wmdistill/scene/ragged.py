"""Rows of different lengths, laid end to end and read through a window of one static width."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from wmdistill.fusion import materialised
from wmdistill.scene import gathering
from wmdistill.scene.agents import Array


def bucket(size: int, per_doubling: int = 8) -> int:
    """Rounds a size up to one of a few, so that similar data shares a compiled program."""
    step = max(8, 2 ** math.floor(math.log2(max(size, 1))) // per_doubling)
    return max(1, math.ceil(size / step)) * step


def concatenate(trees: Sequence[Any], axis: int = 0, spare: int = 0, fill: int = 0) -> Any:
    """Joins pytrees leaf by leaf, and pads them to a bucket at least `spare` longer."""

    def join(*leaves: np.ndarray) -> np.ndarray:
        used = sum(leaf.shape[axis] for leaf in leaves)
        shape = list(leaves[0].shape)
        shape[axis] = bucket(used + spare) - used
        return np.concatenate([*leaves, np.full(shape, fill, leaves[0].dtype)], axis)

    return jax.tree.map(join, *trees)


def stacked(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def unstacked(tree: Any) -> list[Any]:
    leaves, structure = jax.tree.flatten(tree)
    return [jax.tree.unflatten(structure, own) for own in zip(*leaves, strict=True)]


def starts(counts: Sequence[int] | np.ndarray) -> np.ndarray:
    return (np.cumsum(counts) - counts).astype(np.int32)


class Rows(struct.PyTreeNode):
    """Where each row lies in a flat array, which must go on for `width` past the last row."""

    start: Array
    count: Array
    width: int = struct.field(pytree_node=False)

    @classmethod
    def of(cls, counts: Sequence[int] | np.ndarray, min_width: int) -> Rows:
        start, count = concatenate([(starts(counts), np.asarray(counts, np.int32))])
        return cls(start, count, bucket(max(count.max(), min_width)))

    def mask(self, row: Array) -> Array:
        return jnp.arange(self.width) < materialised(self.count[row])

    def window[Tree](self, flat: Tree, row: Array, *leading: Array) -> Tree:
        """Each array's `[*leading, start:start + width]`. Outside `mask` are other rows."""
        return gathering.window(flat, (*leading, self.start[row]), self.width)
