"""Puts drivers through the driving benchmark, a pool of scenes at a time."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh

from wmdistill import sharding
from wmdistill.errors import InputError
from wmdistill.evaluation import driving
from wmdistill.evaluation.summary import Result
from wmdistill.models.world_model import ANCHOR_STEPS, LearnedTraffic, WorldModel
from wmdistill.scene.episodes import MIN_TRAVEL
from wmdistill.scene.pool import IndexedScene, Pool, join_scenes
from wmdistill.scene.scene import PRESENT
from wmdistill.sim import vehicle
from wmdistill.sim.drivers import BrakingDriver, Driver, LogDriver, PolicyDriver, TeacherDriver
from wmdistill.sim.idm import IdmTraffic
from wmdistill.sim.protocols import Policy, Traffic
from wmdistill.sim.traffic import LogReplay

Name = TypeVar("Name")


class Trial(NamedTuple):
    """Who drives, and in what conditions. A world model drives as the anchored teacher."""

    driver: Policy | WorldModel | Literal["log", "brake"]
    traffic: Traffic | WorldModel | Literal["log", "idm"] = "log"
    displaced: bool = False  # Starts 0.5 m and 0.05 rad off; a policy gets a randomised vehicle.
    seed: int = 0

    def driver_in(self, pool: Pool) -> Driver:
        if isinstance(self.driver, str):
            return LogDriver(pool.log) if self.driver == "log" else BrakingDriver(pool.log)
        if isinstance(self.driver, WorldModel):
            return TeacherDriver(self.driver, pool.log, ANCHOR_STEPS)
        return PolicyDriver(
            self.driver, vehicle.VehicleNoise() if self.displaced else vehicle.IDEAL
        )

    def traffic_in(self, pool: Pool) -> Traffic:
        if isinstance(self.traffic, str):
            return LogReplay(pool.log) if self.traffic == "log" else IdmTraffic(pool)
        if isinstance(self.traffic, WorldModel):
            return LearnedTraffic(self.traffic, pool.log)
        return self.traffic


class Course:
    """One pool of scenes on the devices, with its episodes."""

    def __init__(self, scenes: Sequence[IndexedScene], mesh: Mesh) -> None:
        self.mesh, self.episodes = mesh, driving.find_episodes(scenes)
        self.pool = sharding.replicate(join_scenes(scenes), mesh)
        self._logged = self._drive(Trial("log"))

    def run(self, trial: Trial) -> Result:
        is_log = all(isinstance(part, str) and part == "log" for part in trial[:2])
        outcome = self._logged if is_log and not trial.displaced else self._drive(trial)
        return Result(self.episodes, outcome, self._logged.failed)

    def _drive(self, trial: Trial) -> driving.Outcome:
        parts = trial.driver_in(self.pool), trial.traffic_in(self.pool)
        episode = driving.drive_displaced if trial.displaced else driving.drive_episode
        cars = self.episodes.car
        outcome = driving.run_episodes(self.mesh, self.pool, cars, *parts, trial.seed, episode)
        # A car at NaN touches nothing, and would pass.
        if not np.isfinite(outcome.x).all():
            broken = np.flatnonzero(~np.isfinite(outcome.x).all(axis=1))[0]
            scene = self.episodes.scenario_id[broken]
            raise InputError(f"in scene {scene}, the driver gave an action that is not finite")
        return outcome


def has_episodes(scenes: Sequence[IndexedScene]) -> bool:
    return any(scene.is_episode.any() for scene in scenes)


def join_results(results: Sequence[Result]) -> Result:
    joined: Result = jax.tree.map(lambda *parts: np.concatenate(parts), *results)
    return joined


def run_trials(
    pools: Iterable[Sequence[IndexedScene]], trials: Mapping[Name, Trial], mesh: Mesh
) -> dict[Name, Result]:
    parts, has_future = [], False
    for scenes in pools:
        has_future |= any(scene.log.agents.valid[PRESENT + 1 :].any() for scene in scenes)
        if has_episodes(scenes):
            course = Course(scenes, mesh)
            parts.append({name: course.run(trial) for name, trial in trials.items()})
    if not has_future:
        raise InputError("these scenes hold only history, and scoring needs the logged future")
    if not parts:
        raise InputError(
            "these scenes hold no episode: no vehicle is logged at all 91 steps and travels "
            f"{MIN_TRAVEL:.0f} m"
        )
    return {name: join_results([part[name] for part in parts]) for name in trials}
