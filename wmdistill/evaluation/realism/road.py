"""The signed distance to the road's edge, and red lights."""

import numpy as np

from wmdistill.evaluation.realism.motion import Boxes
from wmdistill.evaluation.realism.nearest import Metric, Segments, nearest_segments, project
from wmdistill.evaluation.realism.scenario import Lights
from wmdistill.scene import geometry
from wmdistill.scene.scene import FUTURE, PRESENT, SignalState

_TO_EDGE = Metric(sign=-1.0, z_weight=3.0)
_TO_LANE = Metric(sign=1.0, z_weight=0.0)  # Quirk: a true distance has a minus.
_CLOSED = 1.0  # m between a polyline's ends
_ON_ROAD = -1e10


def distance_to_road_edge(
    poses: np.ndarray, valid: np.ndarray, size: np.ndarray, edges: list[np.ndarray]
) -> np.ndarray:
    """[E, R, 80] from poses [E, 4, R, STEPS]: of the corner that is furthest out, or least in."""
    poses, size, valid = poses.swapaxes(0, 1), size.T[..., None, None], valid[..., FUTURE]
    bottom = (poses[2, ..., FUTURE] - size[2] / 2)[valid]
    x, y = zip(*geometry.corners(Boxes.of(poses, size)), strict=True)
    corners = np.array([[c[valid] for c in x], [c[valid] for c in y], [bottom] * 4])
    distance = np.full(valid.shape, _ON_ROAD, np.float32)
    distance[valid] = _signed_distance(corners.reshape(3, -1), edges).reshape(4, -1).max(axis=0)
    return distance


def _cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.asarray(a[0] * b[1] - a[1] * b[0])


def _signed_distance(points: np.ndarray, edges: list[np.ndarray]) -> np.ndarray:
    segments = Segments.of(edges)
    nearest = nearest_segments(points, segments, _TO_EDGE)
    offset = points - segments.start.take(nearest, axis=1)
    vector = segments.vector.take(nearest, axis=1)
    u, (x, y, _) = project(offset, vector, _TO_EDGE)
    side = np.sign(_cross(offset, vector))
    # Off the end of a segment, its neighbour has a say.
    before, after = _neighbours(edges)
    past = np.flatnonzero((u < 0) | (u > 1))
    forward = u[past] > 1
    other = np.where(forward, after[nearest[past]], before[nearest[past]])
    other_vector = segments.vector[:, other]
    other_side = np.sign(_cross(points[:, past] - segments.start[:, other], other_vector))
    turns_left = np.where(forward, 1, -1) * _cross(vector[:, past], other_vector) > 0
    sides = side[past], other_side
    side[past] = np.where(turns_left, np.maximum(*sides), np.minimum(*sides))
    return np.asarray(side * np.sqrt(x * x + y * y))


def _neighbours(edges: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Each segment's previous and next; itself, at an open end."""
    counts = np.array([len(line) - 1 for line in edges])
    last = np.cumsum(counts) - 1
    first = last - counts + 1
    ends = np.linalg.norm([line[0] - line[-1] for line in edges], axis=1)
    closed = (ends < _CLOSED) & (counts == counts.max())  # Quirk: only the longest can close.
    before, after = np.arange(-1, last[-1]), np.arange(1, last[-1] + 2)
    before[first], after[last] = np.where(closed, last, first), np.where(closed, first, last)
    return before, after


def red_light_violations(
    poses: np.ndarray, valid: np.ndarray, lanes: list[np.ndarray], lights: Lights
) -> np.ndarray:
    """[E, R, 80]: whether an agent on a signal's lane passes its stop point at red."""
    violations = np.zeros_like(valid[..., FUTURE])
    red = np.isin(lights.state[:, FUTURE], (SignalState.STOP, SignalState.ARROW_STOP))
    if not red.any():
        return violations
    # Quirk: each lane but the longest goes on to the origin.
    longest, origin = max(map(len, lanes)), np.zeros((1, 3), np.float32)
    segments = Segments.of([np.vstack([p, origin]) if len(p) < longest else p for p in lanes])
    x, y = poses[:, 0, :, PRESENT:], poses[:, 1, :, PRESENT:]
    crossings = []
    for signal in np.flatnonzero(red.any(axis=1)):
        lane, stop = lights.lane[signal], lights.stop_point[signal, PRESENT:]
        along = _direction_at(stop, segments, lane)
        past = (x - stop[:, 0]) * along[0] + (y - stop[:, 1]) * along[1]
        crossed = (past[..., :-1] < 0) & (past[..., 1:] > 0) & red[signal] & valid[..., FUTURE]
        crossings.append(np.insert(np.argwhere(crossed), 0, lane, axis=1))
    # A stop line has no ends, so most of these are on other lanes.
    lane, agent, rollout, step = np.concatenate(crossings).T
    if len(lane):
        points = poses[agent, :3, rollout, PRESENT + 1 + step].T
        on_it = segments.line[nearest_segments(points, segments, _TO_LANE)] == lane
        violations[agent[on_it], rollout[on_it], step[on_it]] = True
    return violations


def _direction_at(stops: np.ndarray, segments: Segments, lane: int) -> np.ndarray:
    """[3, steps]: of the lane's segment that is nearest to each step's stop point."""
    own = slice(*np.searchsorted(segments.line, [lane, lane + 1]))
    start, vector = segments.start[:, None, own], segments.vector[:, own]
    _, (x, y, _) = project(np.pad(stops.T, ((0, 1), (0, 0)))[..., None] - start, vector, _TO_LANE)
    return np.asarray(vector[:, (x * x + y * y).argmin(axis=1)])
