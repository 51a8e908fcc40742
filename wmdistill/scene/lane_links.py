"""Finds from geometry what some maps leave out: which lanes follow on, and which a sign governs."""

import numpy as np
from scipy.spatial import KDTree

from wmdistill.scene import polylines

_JOIN = 0.6  # m from one lane's end to the next one's start
_MAX_KINK = np.cos(np.radians(60))
_SIGN_REACH = 7.0  # m from the start of a lane


def _end(points: np.ndarray) -> np.ndarray:
    """The last point, and the direction of arrival there; none for a lane of no length."""
    away = np.flatnonzero(polylines.planar_length(points - points[-1]) > 0.05)
    chord = (points[-1] - points[away[-1] if len(away) else -1])[:2]
    return np.concatenate([points[-1], chord / max(np.hypot(*chord), 1e-9)])


class LaneEnds:
    def __init__(self, lanes: dict[int, np.ndarray]) -> None:
        self._lanes = np.array(list(lanes), int)
        self._ends = np.reshape([_end(points) for points in lanes.values()], (-1, 5))
        self._starts = np.reshape([_end(points[::-1]) for points in lanes.values()], (-1, 5))
        self._starts[:, 3:] *= -1
        self._tree = KDTree(self._starts[:, :3])

    def successors(self) -> list[tuple[int, int]]:
        links = []
        for lane, end in zip(self._lanes.tolist(), self._ends, strict=True):
            for row in self._tree.query_ball_point(end[:3], _JOIN):
                onward = self._starts[row, 3:]
                directionless = not (onward.any() and end[3:].any())
                if self._lanes[row] != lane and (directionless or onward @ end[3:] > _MAX_KINK):
                    links.append((lane, int(self._lanes[row])))
        return links

    def governed_by(self, sign: np.ndarray) -> list[int]:
        """The lanes that begin nearest to the sign, among those that have it on their right."""
        rows = np.array(self._tree.query_ball_point(sign, _SIGN_REACH), int)
        offset, direction = sign[:2] - self._starts[rows, :2], self._starts[rows, 3:]
        left = direction[:, 0] * offset[:, 1] - direction[:, 1] * offset[:, 0]
        distance = np.where(left < 0.5, polylines.planar_length(offset), np.inf)
        nearest = distance < distance.min(initial=_SIGN_REACH) + _JOIN
        return list(self._lanes[rows[nearest]].tolist())
