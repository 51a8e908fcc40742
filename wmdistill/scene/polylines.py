"""NumPy operations on polylines, for the work that is done once per scene."""

from typing import NamedTuple

import numpy as np

from wmdistill.scene.scene import FeatureKind, RoadMap

_POLYGONS = (FeatureKind.CROSSWALK, FeatureKind.SPEED_BUMP, FeatureKind.DRIVEWAY)


class Segments(NamedTuple):
    start: np.ndarray  # [N, 3]
    end: np.ndarray  # [N, 3]
    feature: np.ndarray  # [N], a position in the map's feature arrays

    @property
    def middle(self) -> np.ndarray:
        return (self.start + self.end) / 2

    @property
    def length(self) -> np.ndarray:
        return planar_length(self.end - self.start)

    @property
    def direction(self) -> np.ndarray:
        """[N, 2] unit vectors; zero for a segment that is a point."""
        return (self.end - self.start)[:, :2] / np.maximum(self.length, 1e-6)[:, None]

    def take(self, index: np.ndarray) -> Segments:
        return Segments(self.start[index], self.end[index], self.feature[index])


def planar_length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(vectors[..., 0] ** 2 + vectors[..., 1] ** 2)


def arc_lengths(points: np.ndarray) -> np.ndarray:
    return np.concatenate([[0.0], np.cumsum(planar_length(np.diff(points, axis=0)))])


def interpolate(at: np.ndarray, stations: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`np.interp` for each column of `values`."""
    return np.stack([np.interp(at, stations, column) for column in values.T], axis=-1)


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`arange(start, start + count)` for each pair, end to end."""
    return np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())


def runs(feature: np.ndarray, size: int) -> np.ndarray:
    """Positions [N, size] of consecutive segments of one feature. A short run repeats its last."""
    _, first, counts = np.unique(feature, return_index=True, return_counts=True)
    each = -(-counts // size)
    start = np.repeat(first, each) + size * ranges(np.zeros_like(each), each)
    return np.minimum(
        start[:, None] + np.arange(size), np.repeat(first + counts - 1, each)[:, None]
    )


def project(points: np.ndarray, start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, ...]:
    """The fraction along each segment that is nearest to its point, and the distance there."""
    chord, offset = end - start, points - start
    along = offset[..., 0] * chord[..., 0] + offset[..., 1] * chord[..., 1]
    fraction = np.clip(along / np.maximum(chord[..., 0] ** 2 + chord[..., 1] ** 2, 1e-12), 0, 1)
    return fraction, planar_length(offset - fraction[..., None] * chord)


def map_segments(road_map: RoadMap, features: np.ndarray, tolerance: float = 0.0) -> Segments:
    """Segments that stay within `tolerance` of the features; a lone point's has no length."""
    counts = np.diff(road_map.offsets)[features]
    features, counts = features[counts > 0], counts[counts > 0]
    closed = np.isin(road_map.kind[features], _POLYGONS) | (counts == 1)
    feature = np.repeat(features, counts + closed)
    within = ranges(np.zeros_like(counts), counts + closed) % np.repeat(counts, counts + closed)
    points = road_map.points[road_map.offsets[feature] + within]
    if tolerance and len(points):
        kept = _douglas_peucker(points, feature, tolerance)
        points, feature = points[kept], feature[kept]
    return Segments(points[:-1], points[1:], feature[1:]).take(feature[:-1] == feature[1:])


def _douglas_peucker(points: np.ndarray, feature: np.ndarray, tolerance: float) -> np.ndarray:
    """Which points to keep. All polylines are refined together, a level at a time."""
    kept = (np.diff(feature, prepend=-1) != 0) | (np.diff(feature, append=-1) != 0)
    undecided = np.flatnonzero(~kept)
    while len(undecided):
        corners = np.flatnonzero(kept)
        chord = kept.cumsum()[undecided]
        ends = points.take(corners, axis=0)  # Several times as fast as an index.
        start, end = ends.take(chord - 1, axis=0), ends.take(chord, axis=0)
        _, error = project(points.take(undecided, axis=0), start, end)
        worst = np.zeros(len(corners), error.dtype)
        np.maximum.at(worst, chord, error)
        loose = worst[chord] > tolerance
        # The first within a millimetre of the worst, so that rounding does not break ties.
        near_worst = np.flatnonzero(loose & (error >= worst[chord] - 1e-3))
        kept[undecided[near_worst[np.diff(chord[near_worst], prepend=-1) != 0]]] = True
        undecided = undecided[loose & ~kept[undecided]]
    return kept


def subdivide(segments: Segments, longest: float) -> Segments:
    """Cuts each segment into the fewest equal parts of at most `longest`."""
    parts = np.maximum(np.ceil(segments.length / longest), 1).astype(int)
    whole = segments.take(np.repeat(np.arange(len(parts)), parts))
    stride = (whole.end - whole.start) / np.repeat(parts, parts)[:, None]
    start = whole.start + stride * ranges(np.zeros_like(parts), parts)[:, None]
    return Segments(start.astype(np.float32), (start + stride).astype(np.float32), whole.feature)


def resample(points: np.ndarray, count: int) -> np.ndarray:
    """`count` points at equal distances, from the first to the last."""
    stations = arc_lengths(points)
    return interpolate(np.linspace(0, stations[-1], count), stations, points)


def headings(points: np.ndarray) -> np.ndarray:
    """The direction at each point, unwrapped."""
    dx, dy = np.gradient(points[:, :2], axis=0).T
    return np.unwrap(np.arctan2(dy, dx))


def shifted_left(points: np.ndarray, distance: float | np.ndarray) -> np.ndarray:
    heading = headings(points)
    return points + np.column_stack([-np.sin(heading) * distance, np.cos(heading) * distance])
