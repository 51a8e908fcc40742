"""The lane suites: fixed, empty roads on which a policy must find a lane's centre and hold it."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from wmdistill.data.generated import roads
from wmdistill.evaluation.driving import run_episodes
from wmdistill.scene import polylines
from wmdistill.scene.agents import Array
from wmdistill.scene.building import make_scene
from wmdistill.scene.pool import Pool, index_scene, join_scenes
from wmdistill.scene.scene import DT, PRESENT, STEPS, Scene
from wmdistill.sim.drivers import Driver, PolicyDriver
from wmdistill.sim.observation import locate_on_route
from wmdistill.sim.protocols import Policy, Traffic
from wmdistill.sim.rollout import Transition, rollout, start_episode
from wmdistill.sim.traffic import LogReplay
from wmdistill.sim.vehicle import REAR_AXLE, VehicleNoise

DURATION = 100  # Steps,
SETTLED = 30  # of which these last ones count.
_TOLERANCE = 0.3  # m
_WIDTH, _SHOULDER, _LENGTH = 3.6, 0.8, 4.6
# The cases must not follow the defaults of training.
_VEHICLE = VehicleNoise(delay=0.2, lag=0.15, gain=0.1, lateral_bias=0.05)


class Case(NamedTuple):
    suite: str
    speed: float  # m/s, at the start and as the limit
    cornering: float  # m/s² to the left at that speed; 0 on a straight
    start: float  # Metres to the left of the centre of the lane that the route names.

    @property
    def name(self) -> str:
        return f"{self.suite} {self.speed} m/s {self.cornering:+} m/s² {self.start:+.2f} m"


CASES = [
    Case("lane_centre", speed, cornering, side * offset)
    for speed, (cornering, offset), side in itertools.product(
        (10, 15, 20, 25), ((0, 1.0), (1.2, 0.7), (-1.2, 0.85)), (1, -1)
    )
] + [
    Case("lane_change", speed, cornering, start)
    for speed, (cornering, start) in itertools.product(
        (10, 15, 20, 25),
        (
            (0, _WIDTH),
            (0, -_WIDTH - 0.5),
            (0.8, _WIDTH + 0.5),
            (-0.8, -_WIDTH),
            (0.8, -_WIDTH + 0.5),
        ),
    )
]


class LaneDrive(NamedTuple):
    """[cases, DURATION]"""

    x: Array
    y: Array
    heading: Array
    speed: Array
    offset: Array  # To the left of the lane's centre.
    off_road: Array


def _scene(case: Case) -> Scene:
    """Three lanes, and a log along the middle one that serves only to name it as the route."""
    curvature = case.cornering / case.speed**2
    centre = roads.curve(np.full(round(20 * case.speed + 100), curvature))
    rightmost = polylines.shifted_left(centre, -_WIDTH)
    road = roads.highway(rightmost, 3, _WIDTH, _SHOULDER, case.speed)
    stations = 30 + case.speed * DT * np.arange(STEPS)
    line = np.column_stack([centre, polylines.headings(centre)])
    x, y, heading = polylines.interpolate(stations, polylines.arc_lengths(centre), line).T
    # The box's centre is ahead of the axle that points along the path.
    pointing = heading - REAR_AXLE * _LENGTH * curvature
    return make_scene(
        case.name,
        np.column_stack([x, y])[None],
        heading=pointing,
        size=[[_LENGTH, 1.9, 1.6]],
        road_map=road.builder,
    )


def _drive(pool: Pool, driver: Driver, traffic: Traffic, car: Array, key: Array) -> LaneDrive:
    def record(_: Any, step: Transition) -> tuple[Any, LaneDrive]:
        moved = step.moved
        off_road = pool.roads.exact_edges.crossed_by(step.seat.scene, moved)
        _, offset = locate_on_route(step.route, moved)
        return (), LaneDrive(moved.x, moved.y, moved.heading, moved.speed, offset, off_road)

    episode = start_episode(pool, car[None], jnp.array(PRESENT))
    kept = rollout(pool.roads, episode, driver, traffic, DURATION, key, record)
    return LaneDrive(*(field[0] for field in kept))


def drive_cases(
    policy: Policy, mesh: Mesh, cases: Sequence[Case] = CASES, ideal_vehicle: bool = False
) -> LaneDrive:
    scenes = [index_scene(_scene(case)) for case in cases]
    for scene, case in zip(scenes, cases, strict=True):
        # After the route has been found, so that it stays on the middle lane.
        car = scene.log.agents
        car.x[:] -= case.start * car.sin
        car.y[:] += case.start * car.cos
    pool = join_scenes(scenes)
    driver = PolicyDriver(policy) if ideal_vehicle else PolicyDriver(policy, _VEHICLE, extreme=True)
    cars = np.arange(len(cases), dtype=np.int32)
    drives: LaneDrive = run_episodes(mesh, pool, cars, driver, LogReplay(pool.log), 0, _drive)
    origin = np.array([scene.origin for scene in scenes])
    return drives._replace(x=drives.x + origin[:, :1], y=drives.y + origin[:, 1:2])


def judge(drives: LaneDrive) -> dict[str, np.ndarray]:
    """A table with a row for each of CASES. A car that gives up half its speed does not pass."""
    table = {name: np.array([getattr(case, name) for case in CASES]) for name in Case._fields}
    worst = np.abs(drives.offset[:, -SETTLED:]).max(axis=1)
    off_road, end_speed = drives.off_road.any(axis=1), drives.speed[:, -1]
    passed = (worst <= _TOLERANCE) & ~off_road & (end_speed >= table["speed"] / 2)
    return table | {"passed": passed, "offset": worst, "off_road": off_road, "end_speed": end_speed}


def names() -> dict[str, np.ndarray]:
    ids = np.array([case.name for case in CASES])
    return {"scenario_id": ids, "track_id": np.zeros(len(ids), np.int64)}


def tally(table: dict[str, np.ndarray]) -> dict[str, dict[str, int]]:
    rows = {suite: table["suite"] == suite for suite in dict.fromkeys(table["suite"].tolist())}
    return {
        suite: {"passed": int(table["passed"][own].sum()), "cases": int(own.sum())}
        for suite, own in rows.items()
    }
