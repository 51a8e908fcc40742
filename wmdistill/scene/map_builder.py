"""Assembles a `RoadMap` one feature at a time."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wmdistill.errors import InputError
from wmdistill.scene.lane_links import LaneEnds
from wmdistill.scene.scene import FeatureKind, LaneType, RoadMap


class MapBuilder:
    """Points are [N, 2] or [N, 3], in metres. Each method returns the feature's number."""

    def __init__(self) -> None:
        self.polylines: list[np.ndarray] = []
        self.kinds: list[FeatureKind] = []
        self._features: list[tuple[int, int, float]] = []  # Id, subtype, speed limit.
        self._bounds: list[np.ndarray] = []
        self._successors: set[tuple[int, int]] = set()
        self._neighbours: list[tuple[int, ...]] = []
        self._stop_sign_lanes: list[tuple[int, int]] = []

    def add(
        self,
        kind: FeatureKind,
        points: ArrayLike,
        subtype: int = 0,
        speed_limit: float = 0.0,
        id: int | None = None,
    ) -> int:
        points = np.asarray(points, np.float64)
        if points.ndim != 2 or not len(points) or points.shape[1] not in (2, 3):
            raise InputError(f"map points must have shape [N, 2] or [N, 3], not {points.shape}")
        number = len(self._features)
        self.polylines.append(np.pad(points, ((0, 0), (0, 3 - points.shape[1]))))
        self.kinds.append(kind)
        self._features.append((number if id is None else id, subtype, speed_limit))
        self._bounds.append(np.append(points[:, :2].min(axis=0), points[:, :2].max(axis=0)))
        return number

    def lane(self, points: ArrayLike, speed_limit: float = 0.0) -> int:
        """A centre line, in the direction of travel."""
        return self.add(FeatureKind.LANE, points, LaneType.STREET, speed_limit)

    def road_edge(self, points: ArrayLike) -> int:
        return self.add(FeatureKind.ROAD_EDGE, points, subtype=1)

    def stop_sign(self, point: ArrayLike, lanes: Iterable[int]) -> int:
        """`lanes` are those that begin at its line."""
        sign = self.add(FeatureKind.STOP_SIGN, np.asarray(point)[None])
        self._stop_sign_lanes += [(sign, lane) for lane in lanes]
        return sign

    def connect(self, lane: int, successor: int) -> None:
        self._successors.add((lane, successor))

    def side_by_side(self, right: int, left: int) -> None:
        """Two lanes that run the same way, along their whole lengths."""
        right_end, left_end = len(self.polylines[right]) - 1, len(self.polylines[left]) - 1
        self._neighbours.append((right, left, 1, 0, right_end, 0, left_end))
        self._neighbours.append((left, right, -1, 0, left_end, 0, right_end))

    def successors_of(self, lane: int) -> list[int]:
        return sorted(after for before, after in self._successors if before == lane)

    def link_by_geometry(self, settled: Collection[int] = ()) -> None:
        """Connects lanes that meet end to start, but for `settled` ones; gives stop signs lanes."""
        features = list(enumerate(zip(self.kinds, self.polylines, strict=True)))
        ends = LaneEnds({n: points for n, (kind, points) in features if kind == FeatureKind.LANE})
        self._successors |= {link for link in ends.successors() if link[0] not in settled}
        known = {sign for sign, _ in self._stop_sign_lanes}
        for sign, (kind, points) in features:
            if kind == FeatureKind.STOP_SIGN and sign not in known:
                self._stop_sign_lanes += [(sign, lane) for lane in ends.governed_by(points[0])]

    def flatten(self) -> None:
        for points in self.polylines:
            points[:, 2] = 0

    def within(self, low: np.ndarray, high: np.ndarray) -> MapBuilder:
        """The features that reach into a rectangle, whole."""
        bounds = np.reshape(self._bounds, (-1, 4))
        kept = np.flatnonzero(((bounds[:, :2] <= high) & (bounds[:, 2:] >= low)).all(axis=1))
        if len(kept) == len(bounds):
            return self
        part, numbers = MapBuilder(), {}
        for old in kept.tolist():
            id, subtype, limit = self._features[old]
            numbers[old] = part.add(self.kinds[old], self.polylines[old], subtype, limit, id)

        def renumbered(links: Iterable[tuple[int, ...]]) -> list[Any]:
            inside = (link for link in links if link[0] in numbers and link[1] in numbers)
            return [(numbers[a], numbers[b], *rest) for a, b, *rest in inside]

        part._successors = set(renumbered(self._successors))
        part._neighbours = renumbered(self._neighbours)
        part._stop_sign_lanes = renumbered(self._stop_sign_lanes)
        return part

    def build(self, origin: ArrayLike = (0.0, 0.0, 0.0)) -> RoadMap:
        """The map, with its points as offsets from `origin`."""
        ids, subtypes, limits = ([row[i] for row in self._features] for i in range(3))
        points = np.concatenate([np.zeros((0, 3)), *self.polylines]) - np.asarray(origin)
        return RoadMap(
            id=np.array(ids, np.int64),
            kind=np.array(self.kinds, np.int32),
            subtype=np.array(subtypes, np.int32),
            speed_limit=np.array(limits, np.float32),
            offsets=np.cumsum([0, *map(len, self.polylines)], dtype=np.int32),
            points=points.astype(np.float32),
            successors=np.array(sorted(self._successors), np.int32).reshape(-1, 2),
            neighbours=np.array(self._neighbours, np.int32).reshape(-1, 7),
            stop_sign_lanes=np.array(self._stop_sign_lanes, np.int32).reshape(-1, 2),
        )
