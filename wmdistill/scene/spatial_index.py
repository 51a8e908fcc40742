"""A uniform grid whose cells list every item that a query from inside the cell can need.

The lists are supersets, so a query gives what a search of the whole map would give, wherever the
grid happens to lie.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import struct
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from wmdistill.fusion import materialised
from wmdistill.scene import ragged
from wmdistill.scene.agents import Array

_CELL_SIZE = 5.0
_MAX_CELLS_ACROSS = 512  # A larger map gets larger cells.


class SceneGrid(NamedTuple):
    corner: np.ndarray  # [2]
    cell_size: float
    shape: np.ndarray  # [2]
    counts: np.ndarray  # [cells]
    items: np.ndarray  # The cells' lists, end to end.
    item_count: int


def grid_within(points: np.ndarray, reach: float) -> SceneGrid:
    """For queries of all points within `reach`."""
    return _build(points, reach, None)


def grid_nearest(points: np.ndarray, count: int, reach: float) -> SceneGrid:
    """For queries of the nearest `count` points within `reach`."""
    return _build(points, reach, count)


def _build(points: np.ndarray, reach: float, nearest: int | None) -> SceneGrid:
    bounds = points if len(points) else np.zeros((1, 2))
    corner, extent = bounds.min(axis=0) - reach, np.ptp(bounds, axis=0) + 2 * reach
    cell_size = max(_CELL_SIZE, extent.max() / _MAX_CELLS_ACROSS)
    shape = np.ceil(extent / cell_size).astype(np.int32)
    slack = 0.71 * cell_size  # From a cell's centre to its corner.
    radius = np.full(shape.prod(), reach + slack, np.float32)
    if nearest:
        centres = corner + (np.indices(shape.tolist()).reshape(2, -1).T + 0.5) * cell_size
        tree = KDTree(points, balanced_tree=False)
        furthest = tree.query(centres, k=[nearest], distance_upper_bound=reach - slack)[0][:, 0]
        # Moving by `slack` brings a point that much nearer, and the count-th that much further.
        radius = np.minimum(furthest + 2 * slack, radius, dtype=np.float32)

    # Each point is tried against the square of cells around it, in units of cells.
    place = ((points - corner) / cell_size).astype(np.float32)[..., None]
    span = math.ceil((reach + slack) / cell_size)
    lines = place.astype(np.int32) + np.arange(-span, span + 1, dtype=np.int32)  # [N, 2, W]
    inside = np.clip(lines, 0, shape[:, None] - 1)
    squared = np.where(lines == inside, (lines.astype(np.float32) + 0.5 - place) ** 2, np.inf)
    cells = inside[:, 0, :, None] * shape[1] + inside[:, 1, None, :]
    listed = squared[:, 0, :, None] + squared[:, 1, None, :] <= ((radius / cell_size) ** 2)[cells]
    members, ends = cells[listed], np.append(0, listed.sum(axis=(1, 2)).cumsum())
    by_item = csr_array((np.ones(len(members), bool), members, ends), (len(points), len(radius)))
    by_cell = by_item.tocsc()
    counts, items = np.diff(by_cell.indptr).astype(np.int32), by_cell.indices.astype(np.int32)
    return SceneGrid(corner, cell_size, shape, counts, items, len(points))


class SpatialIndex(struct.PyTreeNode):
    """The grids of S scenes. Items are numbered through all the scenes."""

    corner: Array  # [S, 2]
    cell_size: Array  # [S]
    shape: Array  # [S, 2]
    first_cell: Array  # [S]
    cells: ragged.Rows
    items: Array

    @classmethod
    def join(cls, grids: Sequence[SceneGrid], min_candidates: int) -> SpatialIndex:
        cells = ragged.Rows.of(np.concatenate([grid.counts for grid in grids]), min_candidates)
        first_items = ragged.starts([grid.item_count for grid in grids])
        items = [grid.items + first for grid, first in zip(grids, first_items, strict=True)]
        corner, cell_size, shape, first_cell = ragged.concatenate(
            [
                (
                    np.array([grid.corner for grid in grids], np.float32),
                    np.array([grid.cell_size for grid in grids], np.float32),
                    np.array([grid.shape for grid in grids]),
                    ragged.starts([len(grid.counts) for grid in grids]),
                )
            ]
        )
        flat_items = ragged.concatenate(items, spare=cells.width)
        return cls(corner, cell_size, shape, first_cell, cells, flat_items)

    def candidates(self, scene: Array, x: Array, y: Array) -> tuple[Array, Array]:
        """Item numbers for one point, and which of them count."""
        shape = self.shape[scene]
        place = (jnp.stack([x, y]) - self.corner[scene]) / self.cell_size[scene]
        column, row = jnp.clip(place, 0, shape - 1).astype(jnp.int32)
        cell = materialised(self.first_cell[scene] + column * shape[1] + row)
        return materialised(self.cells.window(self.items, cell)), self.cells.mask(cell)
