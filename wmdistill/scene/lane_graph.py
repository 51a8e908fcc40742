"""A scene's driving lanes, and which of them a logged path follows."""

import itertools

import numpy as np
from scipy.sparse import csgraph, csr_array
from scipy.spatial import KDTree

from wmdistill.scene import polylines
from wmdistill.scene.scene import FeatureKind, LaneType, RoadMap

PATH_SAMPLES = 48
_CANDIDATES = 16
_HEADING_WEIGHT = 4.0  # Metres of distance that one radian of misalignment is worth.
_OFF_LANE_DISTANCE = 5.5
_SWITCH_COST = 9.0  # For a move between lanes that are not connected.
_LONGEST_SKIP = 40.0  # Of connected lanes that fall between two samples of a path.
_NONE = -1


class LaneGraph:
    """Lanes are numbered as the map's features."""

    def __init__(self, road_map: RoadMap) -> None:
        drivable = (road_map.kind == FeatureKind.LANE) & (road_map.subtype != LaneType.BIKE)
        segments = polylines.map_segments(road_map, np.flatnonzero(drivable), tolerance=0.03)
        self.segments = polylines.subdivide(segments.take(segments.length > 1e-3), 2.9)
        self.direction = self.segments.direction
        features = np.arange(len(drivable) + 1)
        self._first_segment = np.searchsorted(self.segments.feature, features)
        self.length = np.bincount(self.segments.feature, self.segments.length, len(drivable))
        lanes = self.segments.feature
        bends = polylines.planar_length(np.diff(self.direction, axis=0)) * (np.diff(lanes) == 0)
        self.turn = np.bincount(lanes[1:], bends, len(drivable)).round(2)  # rad, either way

        # A one-point lane has no segments, but still joins its neighbours in the chain.
        links = road_map.successors[drivable[road_map.successors].all(axis=1)]
        self.successors: list[list[int]] = [[] for _ in drivable]
        self.predecessors: list[list[int]] = [[] for _ in drivable]
        for lane, successor in links.tolist():
            self.successors[lane].append(successor)
            self.predecessors[successor].append(lane)
        self._links = csr_array(
            (self.length[links[:, 1]] + 1e-3, (links[:, 0], links[:, 1])), (len(drivable),) * 2
        )
        self._tree = KDTree(_search_key(self.segments.middle, self.direction))

    def segments_of(self, lanes: list[int]) -> np.ndarray:
        first = self._first_segment[lanes]
        return polylines.ranges(first, self._first_segment[np.add(lanes, 1)] - first)

    def match(self, points: np.ndarray, directions: np.ndarray) -> list[list[list[int]]]:
        """For each path [PATH_SAMPLES, 3], its chains of connected lanes, in order.

        A new chain begins at each lane change. A path that follows no lane has no chains.
        """
        if not len(self.direction) or not len(points):
            return [[] for _ in points]
        lanes, misfit = self._candidates(points, directions)
        used, lane_row = np.unique(np.maximum(lanes, 0), return_inverse=True)
        reach, came_from = csgraph.dijkstra(
            self._links,
            indices=used,
            return_predecessors=True,
            limit=_LONGEST_SKIP + self.length.max(),
        )
        connected = reach - self.length <= _LONGEST_SKIP
        before, after = lanes[:, :-1, :, None], lanes[:, 1:, None, :]
        free = connected[lane_row[:, :-1, :, None], after] & (before >= 0) & (after >= 0)
        # The small charge for entering a lane keeps a path from touching one that it need not.
        moves = np.where(before == after, 0, np.where(free, 0.01, _SWITCH_COST))
        chosen = np.take_along_axis(lanes, _viterbi(misfit, moves)[..., None], axis=-1)[..., 0]

        def chains(sequence: list[int]) -> list[list[int]]:
            found: list[list[int]] = []
            for lane, _ in itertools.groupby(lane for lane in sequence if lane != _NONE):
                row = np.searchsorted(used, found[-1][-1]) if found else None
                if row is None or not connected[row, lane]:
                    found.append([lane])
                    continue
                between = [lane]
                while (previous := int(came_from[row, between[-1]])) != found[-1][-1]:
                    between.append(previous)
                found[-1] += between[::-1]
            return found

        return [chains(sequence) for sequence in chosen.tolist()]

    def _candidates(self, points: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, ...]:
        """Nearby lanes and how badly each fits; the last candidate is to be on no lane."""
        count = min(_CANDIDATES, len(self.direction))
        _, near = self._tree.query(_search_key(points, directions), k=list(range(1, count + 1)))
        start, end = self.segments.start[near], self.segments.end[near]
        _, distance = polylines.project(points[..., None, :], start, end)
        turn = polylines.planar_length(self.direction[near] - directions[..., None, :])
        climb = np.maximum(np.abs(start[..., 2] - points[..., None, 2]) - 3, 0)
        misfit = distance**2 + (_HEADING_WEIGHT * turn) ** 2 + climb**2
        pad = ((0, 0), (0, 0), (0, 1))
        return (
            np.pad(self.segments.feature[near], pad, constant_values=_NONE),
            np.pad(misfit, pad, constant_values=_OFF_LANE_DISTANCE**2) / 4,
        )


def _search_key(points: np.ndarray, directions: np.ndarray) -> np.ndarray:
    return np.concatenate([points[..., :2], _HEADING_WEIGHT * directions], axis=-1)


def _viterbi(misfit: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """The cheapest states [B, N], given costs of states [B, N, K] and of moves [B, N-1, K, K]."""
    cost, back = misfit[:, 0], []
    for sample in range(1, misfit.shape[1]):
        total = cost[:, :, None] + moves[:, sample - 1]
        back.append(total.argmin(axis=1))
        cost = total.min(axis=1) + misfit[:, sample]
    states = [cost.argmin(axis=1)]
    for previous in reversed(back):
        states.append(previous[np.arange(len(cost)), states[-1]])
    return np.stack(states[::-1], axis=1)
