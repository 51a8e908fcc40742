"""Made-up roads: straights, bends, merges and junctions."""

import itertools
from typing import NamedTuple

import numpy as np

from wmdistill.scene import polylines
from wmdistill.scene.map_builder import MapBuilder
from wmdistill.scene.scene import FeatureKind, LineType

_ARM_LENGTH = 130.0


class Path(NamedTuple):
    """One way through a road."""

    lanes: tuple[int, ...]
    beside: tuple[int, ...] = ()  # The paths that a driver can change to.
    merge: float = np.inf  # Metres along it, where it and another become one.
    entry: float = np.inf  # Metres along it, where it enters a junction.
    priority: int = 0  # In the junction: the lower yields.
    stop_sign: bool = False
    phase: int = -1  # Which of a signal's two phases lets it enter.


class Road(NamedTuple):
    builder: MapBuilder
    paths: list[Path]
    speed_limit: float
    spacing: tuple[float, float]  # The range of gaps between vehicles, in seconds.


def curve(curvatures: np.ndarray) -> np.ndarray:
    """A line from the origin along +x, with one curvature for each metre."""
    heading = np.cumsum(curvatures)
    steps = np.column_stack([np.cos(heading), np.sin(heading)])
    return np.concatenate([np.zeros((1, 2)), np.cumsum(steps, axis=0)])


def highway(line: np.ndarray, lanes: int, width: float, shoulder: float, limit: float) -> Road:
    """Parallel lanes, the rightmost of which follows `line`."""
    builder = MapBuilder()
    for lane in range(lanes):
        builder.lane(polylines.shifted_left(line, lane * width), limit)
    for lane in range(lanes - 1):
        builder.side_by_side(lane, lane + 1)
        divider = polylines.shifted_left(line, (lane + 0.5) * width)
        builder.add(FeatureKind.ROAD_LINE, divider, LineType.BROKEN_WHITE)
    builder.road_edge(polylines.shifted_left(line, -width / 2 - shoulder))
    builder.road_edge(polylines.shifted_left(line, (lanes - 0.5) * width + shoulder)[::-1])
    paths = [
        Path((lane,), beside=tuple(b for b in (lane - 1, lane + 1) if 0 <= b < lanes))
        for lane in range(lanes)
    ]
    return Road(builder, paths, limit, (1.8, 7.0))


def _cross_section(rng: np.random.Generator) -> tuple[float, float]:
    """A lane's width and a shoulder's."""
    return rng.uniform(3.3, 3.9), rng.uniform(0.4, 1.2)


def straight(rng: np.random.Generator) -> Road:
    limit = rng.uniform(9, 28)
    line = curve(np.zeros(round(22 * limit)))
    return highway(line, int(rng.integers(1, 4)), *_cross_section(rng), limit)


def bends(rng: np.random.Generator) -> Road:
    limit = rng.uniform(9, 28)
    length = round(22 * limit)
    # No bend is tighter than 2.5 m/s² at the limit, and none turns the road back on itself.
    tightest = min(2.5 / limit**2, 3.5 / length)
    knots = rng.uniform(-tightest, tightest, 4).repeat(2)
    curvatures = np.interp(np.arange(length), np.linspace(0, length, len(knots)), knots)
    return highway(curve(curvatures), int(rng.integers(1, 4)), *_cross_section(rng), limit)


def merge(rng: np.random.Generator) -> Road:
    """A slip road that joins from the right."""
    (width, shoulder), limit = _cross_section(rng), rng.uniform(10, 20)
    joint, margin = round(12 * limit), width / 2 + shoulder
    line = curve(np.full(round(22 * limit), rng.uniform(-1e-3, 1e-3)))
    to_go = np.maximum(joint - np.arange(len(line)), 0)
    apart = rng.uniform(0.08, 0.14) * (np.hypot(to_go, 25) - 25)
    builder = MapBuilder()
    main = builder.lane(line[: joint + 1], limit)
    slip = builder.lane(polylines.shifted_left(line, -apart)[: joint + 1], limit)
    onward = builder.lane(line[joint:], limit)
    builder.connect(main, onward)
    builder.connect(slip, onward)
    builder.road_edge(polylines.shifted_left(line, margin)[::-1])
    builder.road_edge(polylines.shifted_left(line, -apart - margin))
    gore = apart > 2 * margin
    sides = polylines.shifted_left(line, -margin), polylines.shifted_left(line, margin - apart)
    builder.road_edge(np.concatenate([sides[0][gore], sides[1][gore][::-1]]))
    paths = [
        Path((lane, onward), merge=polylines.arc_lengths(builder.polylines[lane])[-1])
        for lane in (main, slip)
    ]
    return Road(builder, paths, limit, (3.0, 8.0))


def _joining(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """A cubic Bézier curve from the end of one line to the start of another."""
    start, end = before[-1], after[0]
    handle = 0.39 * np.linalg.norm(end - start)
    leaving, arriving = (v / np.linalg.norm(v) for v in (start - before[-2], after[1] - end))
    u = np.linspace(0, 1, 30)[:, None]
    controls = start, start + handle * leaving, end - handle * arriving, end
    weights = (1 - u) ** 3, 3 * u * (1 - u) ** 2, 3 * u**2 * (1 - u), u**3
    return np.sum([w * control for w, control in zip(weights, controls, strict=True)], axis=0)


def junction(rng: np.random.Generator, signalled: bool) -> Road:
    """Four arms. Without signals, arms 1 and 3 have stop signs."""
    (width, shoulder), limit = _cross_section(rng), rng.uniform(9, 14)
    stations = rng.uniform(11, 14) + np.arange(_ARM_LENGTH + 1)
    angles = np.arange(4) * np.pi / 2 + rng.uniform(-0.15, 0.15, 4)
    outward = [stations[:, None] * [np.cos(angle), np.sin(angle)] for angle in angles]
    arriving = [polylines.shifted_left(axis, width / 2)[::-1] for axis in outward]
    leaving = [polylines.shifted_left(axis, -width / 2) for axis in outward]
    builder = MapBuilder()
    entries = [builder.lane(points, limit) for points in arriving]
    exits = [builder.lane(points, limit) for points in leaving]
    paths = []
    for arm, turn in itertools.product(range(4), (1, 2, 3)):  # Right, straight on, left.
        to, minor = (arm + turn) % 4, arm % 2 == 1 and not signalled
        across = builder.lane(_joining(arriving[arm], leaving[to]), limit)
        builder.connect(entries[arm], across)
        builder.connect(across, exits[to])
        rules = (turn != 3) - 2 * minor, minor, arm % 2 if signalled else -1
        paths.append(Path((entries[arm], across, exits[to]), (), np.inf, _ARM_LENGTH, *rules))
    for arm, axis in enumerate(outward):
        kerb = polylines.shifted_left(axis, width + shoulder)[::-1]
        next_kerb = polylines.shifted_left(outward[(arm + 1) % 4], -width - shoulder)
        builder.road_edge(np.concatenate([kerb, _joining(kerb, next_kerb)[1:-1], next_kerb]))
        builder.add(FeatureKind.ROAD_LINE, axis, LineType.DOUBLE_YELLOW)
        ends = axis[0] * (1 - np.array([[3.5], [0.5]]) / stations[0])
        stripes = polylines.shifted_left(ends, width), polylines.shifted_left(ends, -width)[::-1]
        builder.add(FeatureKind.CROSSWALK, np.concatenate(stripes))
        if paths[3 * arm].stop_sign:
            builder.stop_sign(kerb[-1], [path.lanes[1] for path in paths[3 * arm : 3 * arm + 3]])
    return Road(builder, paths, limit, (3.0, 14.0))
