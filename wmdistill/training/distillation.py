"""On-policy distillation: the student drives, and the teacher labels the states that it reaches."""

import dataclasses
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from wmdistill.models.planner import Example
from wmdistill.models.student import Student
from wmdistill.models.traffic import TrafficModel, as_traffic
from wmdistill.scene import geometry
from wmdistill.scene.agents import Array
from wmdistill.scene.gathering import take
from wmdistill.scene.pool import Roads
from wmdistill.scene.scene import HORIZON
from wmdistill.settings import bounded
from wmdistill.sim.anchors import logged_anchor
from wmdistill.sim.contacts import Watchlist, check_contacts
from wmdistill.sim.drivers import Driver, LogDriver, PolicyDriver
from wmdistill.sim.legs import TrafficConfig
from wmdistill.sim.logged_drive import LoggedDrive
from wmdistill.sim.protocols import PLAN_STEPS, Teacher, Traffic
from wmdistill.sim.rollout import Transition, rollout, start_episode, with_cars
from wmdistill.sim.traffic import LogReplay
from wmdistill.sim.vehicle import VehicleNoise
from wmdistill.training.objective import Metrics, PlannerObjective
from wmdistill.training.recovery import Displacement, displace
from wmdistill.training.refinement import RefinementConfig, futures_nearby, refine
from wmdistill.training.samples import TrainingPool

_MIN_LOG_AHEAD = 10  # Steps. Where the track ends sooner, the teacher has no goal to go by.
_LANE_WIDTH = 3.7
_START_SPREAD = np.array(Displacement(along=0.5, speed=0.5, across=0.35, heading=0.03), np.float32)


@dataclasses.dataclass(frozen=True)
class DistillationConfig:
    rollout_steps: int = bounded(50, 1, HORIZON)
    anchor_steps: int = 35  # How far ahead the teacher's goal lies; 0 gives it none.
    traffic: Literal["world_model", "tokens", "diffusion", "log"] = "world_model"
    learned_traffic: TrafficConfig = TrafficConfig()
    vehicle: VehicleNoise = VehicleNoise()
    refinement: RefinementConfig = RefinementConfig()
    start_noise: float = 1.0  # Scales the displacement that a rollout starts with.
    # The share of rollouts that begin in a neighbouring lane, where the side drawn has one.
    next_lane_starts: float = bounded(0.2, 0, 1)
    max_stray: float = 12.0  # Metres from the logged car, past which a state is not learned from.
    states: Literal["student", "log"] = "student"  # Who drives; "log" is for ablations.


class Distillation(PlannerObjective):
    teacher: Teacher
    traffic_model: TrafficModel
    config: DistillationConfig = struct.field(pytree_node=False)

    @property
    def updates(self) -> int:
        return self.config.rollout_steps

    def collect(self, params: Any, data: TrainingPool, key: Array) -> tuple[Example, Metrics]:
        config, (roads, log, *_) = self.config, data.pool
        keys = jax.random.split(key, 5)
        car, step = data.rollout_starts.draw(keys[0])
        episode = start_episode(data.pool, car[None], step)
        drive = LoggedDrive.of(log, episode.scene, episode.driven[0], step)
        noise = config.start_noise * (config.states == "student") * jax.random.normal(keys[1], (4,))
        by = Displacement(*(noise * _START_SPREAD))
        if config.states == "student":
            aside = _to_next_lane(roads, episode.scene, drive, config.next_lane_starts, keys[4])
            by = by._replace(across=by.across + aside)
        episode = with_cars(episode, take(displace(drive, by), None))

        def record(watchlist: Watchlist, step: Transition) -> tuple[Watchlist, Any]:
            seat = step.seat
            anchor = logged_anchor(
                log, seat.scene, seat.agent, seat.step, config.anchor_steps, seat.car
            )
            logged = log.state(seat.scene, seat.agent, seat.step)
            stray = geometry.norm(logged.x - seat.car.x, logged.y - seat.car.y)
            watchlist, contacts = check_contacts(
                roads, seat.scene, step.after.agents, seat.agent, step.moved, watchlist
            )
            target = self.teacher.plan(seat.observation, anchor)
            others = futures_nearby(log, seat, step.before)
            target = refine(target, seat.observation, others, config.refinement)
            lost = log.run_end(seat.scene, seat.agent, seat.step) < seat.step + _MIN_LOG_AHEAD
            lost |= (stray > config.max_stray) | (seat.step > data.last_lesson[car])
            return watchlist, (seat.observation, target, lost, stray, contacts)

        driver: Driver = LogDriver(log)
        if config.states == "student":
            driver = PolicyDriver(Student(params, self.network), config.vehicle)
        traffic: Traffic = LogReplay(log)
        if config.traffic != "log":
            traffic = as_traffic(self.traffic_model, log, config.learned_traffic)
        watchlist = Watchlist.of(episode.history)
        kept = rollout(roads, episode, driver, traffic, self.updates, keys[2], record, watchlist)
        observation, target, lost, stray, contacts = take(kept, 0)

        guided = jnp.cumsum(lost) == 0
        collided, off_road = guided & contacts.collision, guided & contacts.off_road
        usable = guided & (jnp.cumsum(collided) == 0)
        known = jnp.ones((self.updates, len(PLAN_STEPS)), bool)
        scene = jnp.full(self.updates, episode.scene)
        examples = Example(observation, None, target, known, usable.astype(jnp.float32), scene)
        # Each update takes one state from each rollout, from a different moment in each.
        order = jax.random.permutation(keys[3], self.updates)
        one = jnp.ones(())
        return take(examples, order), {
            "rollout/collision_rate": (collided.any() * one, one),
            "rollout/off_road_rate": (off_road.any() * one, one),
            "rollout/distance_from_log": ((stray * guided).sum(), guided.sum() * one),
            "rollout/usable_share": (usable.mean(), one),
        }


def _to_next_lane(
    roads: Roads, scene: Array, drive: LoggedDrive, share: float, key: Array
) -> Array:
    """Metres to the left. Logged drivers put a lane change off, and a student would learn to."""
    chance, side = jax.random.uniform(key, (2,))
    across = jnp.where(side < 0.5, _LANE_WIDTH, -_LANE_WIDTH)
    pose = drive.pose_at(jnp.zeros(()), across, 0.0)
    lanes = roads.lanes.nearest(scene, pose.x, pose.y)
    along, left = geometry.to_local(lanes, pose.x, pose.y)
    parallel = geometry.vector_to_local(lanes, pose.cos, pose.sin)[0] > 0.98
    there = lanes.valid & parallel & (jnp.abs(left) < 1) & (jnp.abs(along) < lanes.length / 2 + 1)
    return across * ((chance < share) & there.any() & (drive.now.speed > 4))
