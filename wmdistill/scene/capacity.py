"""Pads pools that take turns to the same shapes, so that they share one compiled program."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from wmdistill.scene import ragged
from wmdistill.scene.log import Log

_GROWTH = 1.5  # From one level to the next, for a pool that needs more than was spare.


class Extents(NamedTuple):
    lengths: np.ndarray  # Of each array, along the axis on which scenes are joined.
    widths: np.ndarray  # Of each `Rows`.

    @classmethod
    def of(cls, pool: Any) -> Extents:
        leaves = zip(jax.tree.leaves(pool), _joined_axes(pool), strict=True)
        rows = filter(_is_rows, jax.tree.leaves(pool, is_leaf=_is_rows))
        return cls(
            np.array([a.shape[axis] for a, axis in leaves]), np.array([r.width for r in rows])
        )

    @classmethod
    def covering(cls, several: Sequence[Extents]) -> Extents:
        return cls(*(np.array(values).max(axis=0) for values in zip(*several, strict=True)))


class Capacity:
    """A pool's shapes depend on it and on the first pool alone, so a restart meets the same."""

    def __init__(self, first: Extents, scenes: int) -> None:
        spare = 1.15 + 2 / math.sqrt(scenes)  # Pools of few scenes differ more.
        self._base = Extents(first.lengths * spare + 8, first.widths * spare)

    def level(self, needed: Extents) -> int:
        excess = max((need / base).max() for need, base in zip(needed, self._base, strict=True))
        return max(0, math.ceil(math.log(excess, _GROWTH)))

    def extents(self, level: int) -> Extents:
        lengths, widths = (np.ceil(base * _GROWTH**level).astype(int) for base in self._base)
        widths = np.array([ragged.bucket(width) for width in widths])
        # A wider window reads further past the last row.
        return Extents(lengths + widths.max(), widths)


def padded(pool: Any, extents: Extents, pad_array: Callable[..., Any] = np.pad) -> Any:
    def pad(array: np.ndarray, axis: int, length: int) -> np.ndarray:
        return pad_array(
            array, [(0, (length - n) * (a == axis)) for a, n in enumerate(array.shape)]
        )

    leaves, structure = jax.tree.flatten(pool)
    longer = jax.tree.unflatten(
        structure, map(pad, leaves, _joined_axes(pool), extents.lengths, strict=True)
    )
    widths = iter(extents.widths.tolist())
    return jax.tree.map(
        lambda node: node.replace(width=next(widths)) if _is_rows(node) else node,
        longer,
        is_leaf=_is_rows,
    )


def _is_rows(node: Any) -> bool:
    return isinstance(node, ragged.Rows)


def _joined_axes(pool: Any) -> list[int]:
    """The first; but a log has time first."""

    def axes(node: Any) -> Any:
        return jax.tree.map(lambda array: array.ndim - 1, node) if isinstance(node, Log) else 0

    return jax.tree.leaves(jax.tree.map(axes, pool, is_leaf=lambda node: isinstance(node, Log)))
