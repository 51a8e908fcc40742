"""Puts drivers through the driving benchmark, a pool of scenes at a time."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from wmdistill import cluster, sharding
from wmdistill.data.indexing import POOL_SCENES, own_pools
from wmdistill.errors import InputError
from wmdistill.evaluation import driving
from wmdistill.evaluation.summary import Result, summarise
from wmdistill.models.exports import KINDS, kind_of, load_export
from wmdistill.models.traffic import TrafficModel, as_traffic
from wmdistill.models.world_model import WorldModel
from wmdistill.scene.episodes import MIN_TRAVEL, is_episode
from wmdistill.scene.pool import IndexedScene, Pool, index_scene, moving_vehicles
from wmdistill.scene.scene import PRESENT, Scene
from wmdistill.sim import vehicle
from wmdistill.sim.anchors import ANCHOR_STEPS
from wmdistill.sim.drivers import BrakingDriver, Driver, LogDriver, PolicyDriver, TeacherDriver
from wmdistill.sim.idm import IdmTraffic
from wmdistill.sim.legs import TrafficConfig
from wmdistill.sim.protocols import Policy, Teacher, Traffic
from wmdistill.sim.traffic import LogReplay


class Trial(NamedTuple):
    """Who drives, and in what conditions. A teacher drives toward its anchor."""

    driver: Policy | Teacher | Literal["log", "brake"]
    traffic: Traffic | TrafficModel | Literal["log", "idm"] = "log"
    displaced: bool = False  # Starts 0.5 m and 0.05 rad off; a policy gets a randomised vehicle.
    seed: int = 0

    def driver_in(self, pool: Pool) -> Driver:
        if isinstance(self.driver, str):
            return LogDriver(pool.log) if self.driver == "log" else BrakingDriver(pool.log)
        if isinstance(self.driver, Teacher):
            return TeacherDriver(self.driver, pool.log, ANCHOR_STEPS)
        return PolicyDriver(
            self.driver, vehicle.VehicleNoise() if self.displaced else vehicle.IDEAL
        )

    def traffic_in(self, pool: Pool) -> Traffic:
        if isinstance(self.traffic, str):
            return LogReplay(pool.log) if self.traffic == "log" else IdmTraffic.among_logged(pool)
        if isinstance(self.traffic, TrafficModel):
            return as_traffic(self.traffic, pool.log, TrafficConfig())
        return self.traffic


def load_driver(given: Any) -> Any:
    """A trial's driver, from itself or from the path of its export."""
    if isinstance(given, str | os.PathLike) and given not in ("log", "brake"):
        given = load_export(given)
    if isinstance(given, TrafficModel) and not isinstance(given, WorldModel):
        title = KINDS[kind_of(given)].title
        raise InputError(f"{title} cannot follow a route, and is no policy: give it as traffic")
    return given


class Course:
    """One pool of scenes on this process's devices, with its episodes."""

    def __init__(
        self,
        scenes: Sequence[IndexedScene],
        pool: Pool,
        one_of_many: bool,
        mesh: Mesh,
        for_idm: bool,
    ) -> None:
        self._for_idm = for_idm
        self.has_future = any(scene.log.agents.valid[PRESENT + 1 :].any() for scene in scenes)
        self._mesh, self._episodes = mesh, driving.find_episodes(scenes)
        self._pool, self._brief = sharding.replicate(pool, mesh), False if one_of_many else None

    def __len__(self) -> int:
        return len(self._episodes.car)

    @functools.cached_property
    def _logged(self) -> driving.Outcome:
        return self._drive(Trial("log"))

    def run(self, trial: Trial) -> Result:
        is_log = all(isinstance(part, str) and part == "log" for part in trial[:2])
        outcome = self._logged if is_log and not trial.displaced else self._drive(trial)
        return Result(self._episodes, outcome, self._logged.failed)

    def _drive(self, trial: Trial) -> driving.Outcome:
        traffic = trial.traffic_in(self._pool)
        assert self._for_idm or not isinstance(traffic, IdmTraffic), "most cars have no route"
        outcome: driving.Outcome = driving.run_episodes(
            self._mesh,
            self._pool,
            self._episodes.car,
            trial.driver_in(self._pool),
            traffic,
            trial.seed,
            driving.drive_displaced if trial.displaced else driving.drive_episode,
            self._episodes.tags(),
            self._brief,
        )
        # A car at NaN touches nothing, and would pass.
        if not np.isfinite(outcome.x).all():
            broken = np.flatnonzero(~np.isfinite(outcome.x).all(axis=1))[0]
            scene = self._episodes.scenario_id[broken]
            raise InputError(f"in scene {scene}, the driver gave an action that is not finite")
        return outcome


def courses(
    scenes: Sequence[Scene],
    positions: np.ndarray | None = None,
    pool_scenes: int = POOL_SCENES,
    workers: int = 0,
    for_idm: bool = False,
) -> Iterator[Course]:
    """This process's share of the scenes, a pool at a time. Only IDM needs everyone's route."""
    index = index_scene if for_idm else _episodes
    pools = own_pools(scenes, positions, pool_scenes, index, workers)
    course = functools.partial(Course, mesh=sharding.local_mesh(), for_idm=for_idm)
    return itertools.starmap(course, pools)


def _episodes(scene: Scene) -> IndexedScene:
    cars = moving_vehicles(scene)
    return index_scene(scene, cars[is_episode(scene.tracks)[cars]])


def join_results(results: Sequence[Result]) -> Result:
    joined: Result = jax.tree.map(lambda *parts: np.concatenate(parts), *results)
    return joined


def summarise_each[Name](results: Mapping[Name, Result]) -> dict[Name, dict[str, Any]]:
    return {name: summarise(result) for name, result in results.items()}


def run_trials[Name, Digest](
    own: Iterable[Course],
    trials: Mapping[Name, Trial],
    digest: Callable[[dict[Name, Result]], Digest],
) -> Digest:
    """Each process drives its `own` courses. The primary digests all episodes, for everyone."""
    parts, has_future = [], False
    for course in own:
        has_future |= course.has_future
        if len(course):
            parts.append({name: course.run(trial) for name, trial in trials.items()})
        del course  # Before the next is loaded.
    futures, counts = zip(*cluster.gather((has_future, len(parts))), strict=True)
    if not any(futures):
        raise InputError("these scenes hold only history, and scoring needs the logged future")
    if not any(counts):
        raise InputError(
            "these scenes hold no episode: no vehicle is logged at all 91 steps and travels "
            f"{MIN_TRAVEL:.0f} m"
        )
    gathered = {name: cluster.gather_at_primary([part[name] for part in parts]) for name in trials}
    return cluster.at_primary(
        lambda: digest(
            {n: join_results([r for rs in own for r in rs]) for n, own in gathered.items()}
        )
    )
