"""Made-up drivers, who follow, yield, obey signals, change lanes and wander within their lanes.

Each keeps a station along a path and an offset to its left, both of the rear axle.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from wmdistill.data.generated.paths import PathTables
from wmdistill.data.generated.roads import Road
from wmdistill.scene.car_following import Temper
from wmdistill.scene.scene import DT, STEPS, SignalState
from wmdistill.settings import bounded
from wmdistill.sim.vehicle import REAR_AXLE

_WARM_UP = 60  # Steps, in which queues form and gaps settle.
_GREEN, _AMBER, _ALL_RED = 11.0, 3.0, 2.0
_MERGE_ZONE = 9.0  # Seconds before a merge, from which drivers fall into one file.


@dataclasses.dataclass(frozen=True)
class DriverHabits:
    off_centre: float = 0.45  # Drivers sit up to this many metres from the lane's centre,
    steadiness: float = bounded(0.0, 0, 1)  # and at least this share of that,
    seconds_off_centre: float = bounded(6.0, DT)  # for this long on average, and then elsewhere.
    lane_changes: float = 0.06  # Attempts per driver and second.


class Drives(NamedTuple):
    position: np.ndarray  # [A, T, 2]
    heading: np.ndarray  # [A, T]
    valid: np.ndarray  # [A, T]
    size: np.ndarray  # [A, 3]
    signals: np.ndarray  # [2, T]: the state of each phase


def _signal_states(time: float) -> np.ndarray:
    half = _GREEN + _AMBER + _ALL_RED
    since = (time + np.array([0, half])) % (2 * half)
    colours = np.array([SignalState.GO, SignalState.CAUTION, SignalState.STOP])
    return colours[np.searchsorted([_GREEN, _GREEN + _AMBER], since)]


class _Traffic:
    def __init__(self, road: Road, habits: DriverHabits, rng: np.random.Generator) -> None:
        self.road, self.habits, self.rng, self.tables = road, habits, rng, PathTables(road)
        self.path, self.station = self._place()
        count = len(self.path)
        length = np.where(rng.random(count) < 0.07, 6.5, 4.2) + rng.uniform(0, 1, count)
        self.size = np.column_stack([length, 1.2 + 0.15 * length, 0.35 * length])
        self.nose = (0.5 + REAR_AXLE) * length
        ranges = (1.2, 2.4), (1.8, 3.0), (0.8, 1.7), (1.5, 3.0)
        self.temper = Temper(*(rng.uniform(*bounds, (count, 1)) for bounds in ranges))
        self.wanted = road.speed_limit * rng.uniform(0.75, 1.15, count)
        self.patience = rng.uniform(4.5, 6.5, count)  # The gap in seconds that a driver takes.
        self.speed = 0.8 * self._wanted_speed()
        self.place = self._place_in_lane(count)
        self.left, self.slope = self.place.copy(), np.zeros(count)
        self.acceleration = np.zeros(count)
        self.has_stopped = np.zeros(count, bool)
        for rule in ("merge", "entry", "priority", "stop_sign", "phase"):
            setattr(self, rule, np.array([getattr(road.paths[p], rule) for p in self.path]))
        self.committed = np.zeros(count, bool)

    merge: np.ndarray
    entry: np.ndarray
    priority: np.ndarray
    stop_sign: np.ndarray
    phase: np.ndarray

    def _place(self) -> tuple[np.ndarray, np.ndarray]:
        """Vehicles along each lane that leads in, some of them still short of the map."""
        paths: list[int] = []
        road, stations = self.road, []
        for lane in sorted({path.lanes[0] for path in road.paths}):
            options = [p for p, path in enumerate(road.paths) if path.lanes[0] == lane]
            first = road.paths[options[0]]
            front = min(0.5 * self.tables.length[options[0]], first.entry - 25, first.merge - 60)
            gaps = self.rng.uniform(*road.spacing, 12) * road.speed_limit
            placed = front - np.cumsum(gaps) + gaps[0] * self.rng.uniform(0.5, 1)
            stations += placed[placed > -9 * road.speed_limit].tolist()
            paths += self.rng.choice(options, len(stations) - len(paths)).tolist()
        return np.array(paths), np.array(stations)

    def _place_in_lane(self, count: int) -> np.ndarray:
        share = self.rng.uniform(self.habits.steadiness, 1, count)
        return self.habits.off_centre * share * self.rng.choice([-1, 1], count)

    def _on_path(self) -> np.ndarray:
        return np.clip(self.station, 0, self.tables.length[self.path] - 2)

    def _wanted_speed(self) -> np.ndarray:
        top_speed = self.tables.read(self.tables.top_speed, self._on_path(), self.path)
        return np.minimum(self.wanted, top_speed)

    def _seen_from(self, paths: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each vehicle's station, offset and alignment [P, A] on each of `paths`."""
        tables, on_path = self.tables, self._on_path()
        along, left, aligned = (
            table[paths[:, None], self.path, on_path.astype(int)]
            for table in (tables.along, tables.left, tables.aligned)
        )
        return along + (self.station - on_path.astype(int)), left + self.left, aligned

    def _caution_for_others(self) -> np.ndarray:
        along, left, aligned = self._seen_from(self.path)
        ahead = along - self.station[:, None]
        in_lane = (np.abs(left - self.left[:, None]) < 2.6) | (self.path == self.path[:, None])
        merging = self.station > self.merge - _MERGE_ZONE * self.road.speed_limit
        leads = (in_lane | (np.abs(left) < 2.0) | merging[:, None]) & (aligned > 0.3) & (ahead > 0)
        np.fill_diagonal(leads, False)
        gap = ahead - self.nose[:, None] - (self.size[:, 0] - self.nose)
        caution = self.temper.caution(self.speed[:, None], gap, self.speed)
        # Making room for someone who is still on the other road is done gently.
        return (np.where(in_lane, caution, np.minimum(caution, 2.5)) * leads).max(axis=1)

    def _caution_for_junction(self, signals: np.ndarray) -> np.ndarray:
        to_line = np.minimum(self.entry - self.station - self.nose, 1e4)
        self.has_stopped |= (to_line < 3) & (self.speed < 0.6)
        barred = (self.phase >= 0) & (signals[self.phase] != SignalState.GO)
        barred |= self.stop_sign & ~self.has_stopped
        in_the_way = self.station < self.tables.clear_from[self.path[:, None], self.path]
        due = to_line / np.maximum(self.speed, 2.0)
        goes_first = (self.priority > self.priority[:, None]) | (
            (self.priority == self.priority[:, None]) & (due < due[:, None])
        )
        coming = goes_first & ~barred & (due < self.patience[:, None] + due[:, None])
        waits = ~self.committed & (barred | (in_the_way & (self.committed | coming)).any(axis=1))
        # Past the point at which a driver could still stop, nothing holds them back.
        self.committed |= ~waits & (to_line < 1 + self.speed**2 / 6)
        caution = self.temper.caution(self.speed[:, None], to_line[:, None] + 1.5, 0.0)
        return caution[:, 0] * waits

    def _change_lanes(self) -> None:
        urge = self.rng.random(len(self.path)) < self.habits.lane_changes * DT
        for car in np.flatnonzero(urge & (np.abs(self.left - self.place) < 0.3)):
            if not (options := self.road.paths[self.path[car]].beside):
                continue
            target = self.rng.choice(options)
            along, left, _ = (seen[0] for seen in self._seen_from(np.array([target])))
            room = 8 + 0.6 * self.speed[car] + 2 * np.abs(self.speed - self.speed[car])
            near = (np.abs(along - along[car]) < room) & (
                (np.abs(left) < 2.8) | (self.path == target)
            )
            if not np.delete(near, car).any():
                self.path[car], self.station[car], self.left[car] = target, along[car], left[car]

    def step(self, signals: np.ndarray) -> None:
        count = len(self.path)
        self._change_lanes()
        restless = self.rng.random(count) < DT / self.habits.seconds_off_centre
        self.place = np.where(restless, self._place_in_lane(count), self.place)
        free = self.temper.free_road(self.speed[:, None], self._wanted_speed()[:, None])[:, 0]
        caution = np.maximum(self._caution_for_others(), self._caution_for_junction(signals))
        self.acceleration += 0.4 * (np.clip(free - caution, -6, 3) - self.acceleration)
        self.speed = np.maximum(self.speed + self.acceleration * DT, 0)
        travel = self.speed * DT
        # Critically damped in distance, not in time, so that a car at rest does not slide.
        reach = np.maximum(1.1 * self.speed, 7.0)
        self.slope += ((self.place - self.left) / reach**2 - 2 * self.slope / reach) * travel
        self.left += self.slope * travel
        self.station += travel

    def poses(self) -> np.ndarray:
        """[A, 4]: x, y, heading, and whether the vehicle is on the map."""
        tables = self.tables
        x, y = (tables.read(tables.points[..., i], self.station, self.path) for i in (0, 1))
        along = tables.read(tables.heading, self._on_path(), self.path)
        heading, axle = along + np.arctan(self.slope), REAR_AXLE * self.size[:, 0]
        x += axle * np.cos(heading) - self.left * np.sin(along)
        y += axle * np.sin(heading) + self.left * np.cos(along)
        on_map = (self.station > 0) & (self.station < tables.length[self.path] - 5)
        return np.column_stack([x, y, heading, on_map])


def drive(road: Road, habits: DriverHabits, rng: np.random.Generator) -> Drives:
    traffic, clock = _Traffic(road, habits, rng), rng.uniform(0, 100)
    poses, signals = [], []
    for step in range(_WARM_UP + STEPS):
        states = _signal_states(clock + step * DT)
        traffic.step(states)
        if step >= _WARM_UP:
            poses.append(traffic.poses())
            signals.append(states)
    table = np.stack(poses, axis=1)
    return Drives(
        table[..., :2], table[..., 2], table[..., 3] > 0, traffic.size, np.array(signals).T
    )
