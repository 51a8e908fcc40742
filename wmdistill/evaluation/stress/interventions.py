"""Which pairs of vehicles suit each intervention, and the script that the forced one follows.

A script is x, y and heading [81, 3], from the present on. The log is read to write it, and to know
that the responder is going that way. Each leaves the responder room to avoid a crash.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wmdistill.scene import polylines
from wmdistill.scene.agents import logged_boxes
from wmdistill.scene.log import run_ends
from wmdistill.scene.scene import DT, HORIZON, PRESENT, AgentKind, Scene

_TIMES = DT * np.arange(HORIZON + 1)
_MIN_LOG = 30  # steps
_MOVING = 3.0  # m/s
_IN_LANE, _NEXT_LANE = 1.3, (2.4, 5.0)  # m from the responder's path
_LEAD_BRAKING, _REACTION, _RESPONSE = 4.0, 0.5, 5.0  # m/s², s, m/s²
_MERGE = 2.5  # s
_FAR = 1000.0  # m beyond everyone


class Vehicle(NamedTuple):
    """A track at the present, and its logged path, which goes straight on past its end."""

    row: int
    speed: float
    length: float
    poses: np.ndarray  # [n + 1, 3]
    stations: np.ndarray
    around: np.ndarray  # [A, 2]: where everyone else is

    @property
    def logged(self) -> float:
        return float(self.stations[-2])

    def at(self, stations: np.ndarray) -> np.ndarray:
        return polylines.interpolate(stations, self.stations, self.poses)

    def locate(self, poses: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For poses [N, 2 or 3]: how far along the path, how far to its left, and its heading."""
        share, away = polylines.project(poses[:, None, :2], self.poses[:-1, :2], self.poses[1:, :2])
        leg = away.argmin(axis=1)
        station = self.stations[leg] + share[np.arange(len(leg)), leg] * np.diff(self.stations)[leg]
        x, y, heading = self.at(station).T
        side = np.sign((poses[:, 1] - y) * np.cos(heading) - (poses[:, 0] - x) * np.sin(heading))
        return station, away.min(axis=1) * np.where(side < 0, -1, 1), heading

    def is_clear(self, distance: float) -> bool:
        station, left, _ = self.locate(self.around)
        return not ((station > 0) & (station < distance) & (np.abs(left) < 2)).any()

    def sees(self, other: Vehicle) -> tuple[float, float, float]:
        """The gap between bumpers, the offset to the left, and the cosine between headings."""
        (station,), (left,), (heading,) = self.locate(other.poses[:1])
        return station - (self.length + other.length) / 2, left, np.cos(other.poses[0, 2] - heading)


def vehicles(scene: Scene) -> dict[int, Vehicle]:
    """By track id, those that are logged for 3 s from the present."""
    boxes = logged_boxes(scene.tracks)
    now, ends, found = boxes.take(PRESENT), run_ends(boxes)[PRESENT].astype(int), {}
    for row in np.flatnonzero((now.kind == AgentKind.VEHICLE) & (ends >= PRESENT + _MIN_LOG)):
        run = boxes.take((slice(PRESENT, ends[row] + 1), row))
        poses = np.column_stack([run.x, run.y, np.unwrap(np.arctan2(run.sin, run.cos))])
        poses = np.vstack([poses, poses[-1] + 300 * np.array([run.cos[-1], run.sin[-1], 0])])
        forward = np.diff(poses[:, 0]) * run.cos + np.diff(poses[:, 1]) * run.sin
        stations = np.maximum.accumulate(np.append(0, forward.cumsum()))
        others = now.valid & (np.arange(len(ends)) != row)
        around = np.column_stack([now.x, now.y])[others]
        found[int(scene.tracks.id[row])] = Vehicle(
            int(row), float(now.speed[row]), float(now.length[row]), poses, stations, around
        )
    return found


def _travel(speed: float, acceleration: float, final: float) -> np.ndarray:
    speeds = np.clip(speed + acceleration * _TIMES, min(speed, final), max(speed, final))
    return np.append(0, (speeds[1:] + speeds[:-1]).cumsum() * DT / 2)


def _stopping_distance(speed: float) -> float:
    return speed * _REACTION + speed**2 / (2 * _RESPONSE)


def lead_braking(responder: Vehicle, actor: Vehicle) -> np.ndarray | None:
    """The car ahead brakes to a stop."""
    gap, left, alignment = responder.sees(actor)
    if not (2 < gap < 40 and abs(left) < _IN_LANE and alignment > 0.9 and actor.speed > _MOVING):
        return None
    travel = _travel(actor.speed, -_LEAD_BRAKING, 0)
    script = actor.at(travel)
    in_the_way = abs(responder.locate(script[-1:])[1][0]) < _IN_LANE
    room = _stopping_distance(responder.speed) < gap + travel[-1] < responder.logged
    return script if in_the_way and room and responder.is_clear(gap) else None


def cut_in(responder: Vehicle, actor: Vehicle) -> np.ndarray | None:
    """A car in the next lane moves in ahead, and slows to half the responder's speed."""
    gap, left, alignment = responder.sees(actor)
    beside = _NEXT_LANE[0] < abs(left) < _NEXT_LANE[1] and alignment > 0.95
    room = 1 + _stopping_distance(max(responder.speed - actor.speed, 0)) < gap < 25
    start = gap + (responder.length + actor.length) / 2
    if not (beside and room and actor.speed > _MOVING and responder.is_clear(start + actor.length)):
        return None
    travel = _travel(actor.speed, -2.0, min(actor.speed, responder.speed / 2))
    merge = np.interp(_MERGE, _TIMES, travel)
    if start + merge > responder.logged:
        return None
    share, script = np.minimum(travel / merge, 1), responder.at(start + travel)
    script[:, :2] += (left * (1 - share) ** 2 * (1 + 2 * share))[:, None] * np.column_stack(
        [-np.sin(script[:, 2]), np.cos(script[:, 2])]
    )
    script[:, 2] += np.arctan(-6 * left * share * (1 - share) / merge)
    return script


def stalled_car(responder: Vehicle, actor: Vehicle) -> np.ndarray | None:
    """A made-up car stands in the way, twice as far ahead as the responder needs to stop."""
    distance = responder.length + 3 + 2 * _stopping_distance(responder.speed)
    if distance > responder.logged or not responder.is_clear(distance + 2 * responder.length):
        return None
    script = responder.at(np.full(len(_TIMES), distance))
    nearest = polylines.planar_length(responder.around - script[0, :2]).min(initial=np.inf)
    return script if nearest > 3.5 else None


def crossing(responder: Vehicle, actor: Vehicle) -> np.ndarray | None:
    """A car whose path crosses gets there just when the responder did in the log."""
    steps = np.arange(20, min(61, len(responder.poses) - 1))
    stations, left, headings = actor.locate(responder.poses[steps])
    at = np.abs(left).argmin()
    station, time = stations[at], steps[at] * DT
    across = abs(left[at]) < 1 and abs(np.cos(responder.poses[steps[at], 2] - headings[at])) < 0.8
    acceleration = 2 * (station - actor.speed * time) / time**2
    final = actor.speed + acceleration * time
    reachable = 5 < station < actor.logged + 10 and abs(acceleration) < 3 and final > _MOVING
    room = responder.stations[steps[at]] > _stopping_distance(responder.speed) + responder.length
    return (
        actor.at(_travel(actor.speed, acceleration, final))
        if across and reachable and room
        else None
    )


def control(responder: Vehicle, actor: Vehicle) -> np.ndarray | None:
    """A made-up copy of the car ahead brakes, far from everyone."""
    if (script := lead_braking(responder, actor)) is not None:
        script[:, 0] += responder.around[:, 0].max() - script[:, 0].min() + _FAR
    return script


class Intervention(NamedTuple):
    script: Callable[[Vehicle, Vehicle], np.ndarray | None]
    made_up: bool = False  # The script moves a copy of the actor.
    alone: bool = False  # The responder is its own actor, and the copy is there only when forced.

    def suits(self, responder: Vehicle, actor: Vehicle) -> bool:
        possible = responder.speed > _MOVING and (responder.row == actor.row) == self.alone
        return possible and self.script(responder, actor) is not None


INTERVENTIONS = {
    "lead_braking": Intervention(lead_braking),
    "cut_in": Intervention(cut_in),
    "stalled_car": Intervention(stalled_car, made_up=True, alone=True),
    "crossing": Intervention(crossing),
    "control": Intervention(control, made_up=True),
}
