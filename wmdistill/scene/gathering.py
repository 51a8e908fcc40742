"""Reads the same places in every array of a pytree.

JAX's indexing would work the places out again for each array, in about eight operations: nearly
a third of all that a training program has to trace.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp


def take[Tree](tree: Tree, index: Any) -> Tree:
    """`field[index]` for each field. They have the same lengths along the indexed axes."""
    parts = index if isinstance(index, tuple) else (index,)
    if not all(isinstance(part, jax.Array) and part.dtype.kind == "i" for part in parts):
        return jax.tree.map(lambda field: field[index], tree)
    lengths = zip(parts, jax.tree.leaves(tree)[0].shape, strict=False)
    return _gather(tree, [jnp.where(part < 0, part + length, part) for part, length in lengths])


def window[Tree](tree: Tree, corner: Sequence[Any], width: int) -> Tree:
    """`field[*corner[:-1], corner[-1] : corner[-1] + width]`, for numbers that are not negative."""
    return _gather(tree, corner, width)


def _gather[Tree](tree: Tree, corner: Sequence[Any], width: int | None = None) -> Tree:
    places = jnp.stack(jnp.broadcast_arrays(*corner), axis=-1)
    widths = () if width is None else (width,)
    picked = len(corner) - len(widths)

    def read(field: Any) -> Any:
        kept = range(places.ndim - 1, places.ndim - 1 + field.ndim - picked)
        axes = jax.lax.GatherDimensionNumbers(
            tuple(kept), tuple(range(picked)), tuple(range(len(corner)))
        )
        sizes = (1,) * picked + widths + field.shape[len(corner) :]
        return jax.lax.gather(field, places, axes, sizes, mode="promise_in_bounds")

    return jax.tree.map(read, tree)
