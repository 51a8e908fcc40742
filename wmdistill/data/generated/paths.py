"""A made-up road's paths as tables with a row for each metre, and how they lie to each other."""

import numpy as np
from scipy.spatial import KDTree

from wmdistill.data.generated.roads import Road
from wmdistill.scene import polylines

_CORNERING = 2.6  # m/s²
_SLOWING = 1.3  # m/s², ahead of a bend
_TOUCHING = 3.2  # Vehicles on paths nearer than this cannot pass each other.


class PathTables:
    """P paths of up to M metres."""

    def __init__(self, road: Road) -> None:
        lanes = road.builder.polylines
        lines = [np.concatenate([lanes[lane][:, :2] for lane in path.lanes]) for path in road.paths]
        stations = [polylines.arc_lengths(line) for line in lines]
        self.length = np.array([along[-1] for along in stations])
        metres = np.arange(np.ceil(self.length.max()) + 1)
        self.points = np.stack(  # [P, M, 2]
            [polylines.interpolate(metres, *pair) for pair in zip(stations, lines, strict=True)]
        )
        last = self.length.astype(int)
        on_path = np.minimum(metres.astype(int), last[:, None] - 1)
        heading = np.stack([polylines.headings(points) for points in self.points])
        self.heading = np.take_along_axis(heading, on_path, axis=1)  # [P, M]

        squared = _CORNERING / np.maximum(np.abs(np.gradient(self.heading, axis=1)), 1e-4)
        ahead = np.minimum.accumulate((squared + 2 * _SLOWING * metres)[:, ::-1], axis=1)[:, ::-1]
        self.top_speed = np.sqrt(ahead - 2 * _SLOWING * metres)  # [P, M]

        # [P, Q, M]: where each metre of path q lies, as seen from path p.
        self.along, self.left, self.aligned = np.zeros((3, len(lines), *self.heading.shape))
        for p, (points, angle) in enumerate(zip(self.points, self.heading, strict=True)):
            nearest = KDTree(points[: last[p] + 1]).query(self.points)[1]
            dx, dy = np.moveaxis(self.points - points[nearest], -1, 0)
            cos, sin = np.cos(angle[nearest]), np.sin(angle[nearest])
            self.along[p], self.left[p] = nearest + dx * cos + dy * sin, dy * cos - dx * sin
            self.aligned[p] = np.cos(self.heading - angle[nearest])

        # [P, Q]: the station on q from which a vehicle is out of p's way in the junction.
        entry = np.array([path.entry for path in road.paths])[:, None]
        first_lane = np.array([path.lanes[0] for path in road.paths])
        inside = (metres > entry) & (metres < entry + 28) & (np.abs(self.left) < _TOUCHING)
        inside &= (first_lane[:, None] != first_lane)[..., None]
        self.clear_from = np.where(inside, metres + 4, -np.inf).max(axis=-1)

    def read(self, table: np.ndarray, station: np.ndarray, *leading: np.ndarray) -> np.ndarray:
        """`table[*leading, station]`, interpolated, and carried straight on past either end."""
        row = np.clip(station, 0, self.length[leading[-1]] - 2).astype(int)
        before, after = table[(*leading, row)], table[(*leading, row + 1)]
        return before + (station - row) * (after - before)
