"""The nearest segment to each of many points: exact, without trying every pair.

Points are sorted into tiles, and segments are taken in runs. The host finds the pairs of a tile and
a run that can hold a winner, and the device works through those in batches of one shape.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wmdistill.scene import polylines
from wmdistill.scene.agents import Array

_TILE, _RUN, _PAIRS = 32, 16, 1024
_TILES_AT_ONCE = 256  # Bounds the host's table of tiles by runs.
_CELL = 1.5  # m, of the order in which points are sorted
_ROUNDING = 0.05  # m


class Metric(NamedTuple):
    """The length of q - a + sign·clip(u, 0, 1)·e, for a segment from a along e."""

    sign: float
    z_weight: float


def project(offset: Array, vector: Array, metric: Metric) -> tuple[Array, list[Array]]:
    """u, and the weighted residual, for q - a and e as (x, y, z). NumPy or JAX."""
    length = vector[0] * vector[0] + vector[1] * vector[1]
    u = (offset[0] * vector[0] + offset[1] * vector[1]) / (length + (length == 0))
    x, y, z = (offset[n] + metric.sign * u.clip(0, 1) * vector[n] for n in range(3))
    return u, [x, y, z * metric.z_weight]


class Segments(NamedTuple):
    start: np.ndarray  # [3, M]
    vector: np.ndarray  # [3, M]
    line: np.ndarray  # [M], which polyline

    @classmethod
    def of(cls, lines: list[np.ndarray]) -> Segments:
        points = np.concatenate(lines).T
        line = np.repeat(np.arange(len(lines)), [len(own) for own in lines])
        inner = line[1:] == line[:-1]
        return cls(points[:, :-1][:, inner], np.diff(points)[:, inner], line[1:][inner])


def nearest_segments(points: np.ndarray, segments: Segments, metric: Metric) -> np.ndarray:
    """For points [3, N]. Of equals, the first."""
    order = np.argsort(_z_order(points))
    padded = np.pad(order, (0, -len(order) % _TILE), mode="edge")
    tiles = points[:, padded].reshape(3, -1, _TILE)
    runs = polylines.runs(segments.line, _RUN)
    table = np.concatenate([segments.start, segments.vector])[:, runs.T]  # [6, run, runs]
    tile, run = _candidates(tiles, table, metric)

    spare = (0, -len(tile) % _PAIRS)
    batches = (np.pad(own, spare, mode="edge").reshape(-1, _PAIRS) for own in (tile, run))
    tiles = np.ascontiguousarray(tiles.transpose(0, 2, 1))
    best = np.full(tiles.shape[1:], np.iinfo(np.int64).max)
    for own, theirs in zip(*batches, strict=True):
        found = _nearest_in_runs(tiles.take(own, axis=2), table.take(theirs, axis=2), metric)
        squared, member = map(np.asarray, found)
        # Positive floats sort as their bits do, so one integer holds a distance and its tie-break.
        keys = squared.view(np.int32).astype(np.int64) << 32 | (runs[theirs, 0] + member)
        # Every tile has a candidate, so a batch covers a range of them.
        firsts, covered = np.flatnonzero(np.diff(own, prepend=-1)), best[:, own[0] : own[-1] + 1]
        np.minimum(covered, np.minimum.reduceat(keys, firsts, axis=1), out=covered)
    nearest = np.empty(len(order), np.int64)
    nearest[order] = best.T.ravel()[: len(order)] & 0xFFFFFFFF
    return nearest


def _z_order(points: np.ndarray) -> np.ndarray:
    plane = points[:2] - points[:2].min(axis=1, keepdims=True)
    cells = np.minimum(plane / _CELL, 2**16 - 1).astype(np.uint32)
    for shift, mask in ((8, 0x00FF00FF), (4, 0x0F0F0F0F), (2, 0x33333333), (1, 0x55555555)):
        cells = (cells | cells << shift) & mask
    return np.asarray(cells[0] | cells[1] << 1)


def _candidates(tiles: np.ndarray, table: np.ndarray, metric: Metric) -> tuple[np.ndarray, ...]:
    """By bounding spheres. Under either sign, a segment is within |e| of its start's distance."""
    weights = np.array([1, 1, metric.z_weight], np.float32)[:, None]

    def length(vectors: np.ndarray) -> np.ndarray:
        return np.sqrt(((vectors * weights[..., None]) ** 2).sum(axis=0))

    middle = (tiles.min(axis=2) + tiles.max(axis=2)) / 2
    spread = length(tiles - middle[..., None]).max(axis=1)
    centre, lengths = table[:3, _RUN // 2], length(table[3:])
    # Under the plus sign, no segment is nearer than its start.
    radius = (length(table[:3] - centre[:, None]) + lengths * (metric.sign < 0)).max(axis=0)
    pairs = []
    for first in range(0, len(spread), _TILES_AT_ONCE):
        part = slice(first, first + _TILES_AT_ONCE)
        apart = length(middle[:, part, None] - centre[:, None])
        reach = (apart + lengths[_RUN // 2]).min(axis=1) + 2 * spread[part]
        tile, run = np.nonzero(apart - radius <= (reach * 1.0001 + _ROUNDING)[:, None])
        pairs.append((tile + first, run))
    return tuple(np.concatenate(part) for part in zip(*pairs, strict=True))


@jax.jit
def _nearest_in_runs(points: Array, table: Array, metric: Metric) -> tuple[Array, Array]:
    """For points [3, tile, pairs] and runs [6, run, pairs]."""

    def keep_nearer(member: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        segment = table[:, member]
        _, (x, y, z) = project([points[n] - segment[n] for n in range(3)], segment[3:], metric)
        squared = x * x + y * y + z * z
        return jnp.minimum(squared, best[0]), jnp.where(squared < best[0], member, best[1])

    start = jnp.full(points.shape[1:], jnp.inf), jnp.zeros(points.shape[1:], jnp.int32)
    best: tuple[Array, Array] = jax.lax.fori_loop(0, _RUN, keep_nearer, start)
    return best
