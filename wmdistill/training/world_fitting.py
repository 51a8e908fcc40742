"""Fits the world model to logs.

Logs show neither a driver who is off course nor one whose goal is blocked, and a model that is to
teach and to react meets both. So logged states are displaced, and some get an obstacle ahead.
"""

import dataclasses

import jax
import jax.numpy as jnp
from flax import struct

from wmdistill.models.planner import Example
from wmdistill.scene.agents import Agents, Array
from wmdistill.scene.scene import DT, AgentKind
from wmdistill.settings import bounded
from wmdistill.sim.anchors import keep_anchor, logged_anchor
from wmdistill.sim.logged_drive import LoggedDrive
from wmdistill.sim.observation import Observation, observe
from wmdistill.training.objective import LogObjective
from wmdistill.training.recovery import (
    Displacement,
    Obstacle,
    displace,
    recovery_target,
)
from wmdistill.training.samples import TrainingPool

_ANCHOR_STEPS = (10.0, 60.0)  # Drawn log-uniformly.


@dataclasses.dataclass(frozen=True)
class FittingConfig:
    """Shares of the examples."""

    unanchored: float = bounded(0.2, 0, 1)
    displaced: float = bounded(0.75, 0, 1)
    obstructed: float = bounded(0.15, 0, 1)
    noisy_context: float = bounded(0.0, 0, 1)  # Noise-level augmentation; the paper has 0.3.


class WorldFitting(LogObjective):
    config: FittingConfig = struct.field(pytree_node=False)

    def example(self, data: TrainingPool, key: Array) -> Example:
        roads, log, *_ = data.pool
        keys = jax.random.split(key, 5)
        scene, agent, step = data.agent_steps.draw(keys[0])
        drive = LoggedDrive.of(log, scene, agent, step)
        anchored, displaced, obstructed, reach, size, stall = jax.random.uniform(keys[1], (6,))
        anchored = anchored >= self.config.unanchored
        vehicle = drive.now.kind == AgentKind.VEHICLE
        obstructed = vehicle & (obstructed < self.config.obstructed) & (drive.stations[-1] > 3)

        # Sizes span two orders of magnitude: a teacher must be exact nearby and sane far away.
        size = (displaced < self.config.displaced) * 30 ** (size - 1) * jnp.where(vehicle, 1, 0.3)
        along, speed, across, heading, surge, swerve = size * jax.random.normal(keys[2], (6,))
        pace = jnp.abs(drive.now.speed)
        # A car that has been held up is far behind its log, and slow.
        held_up = jnp.maximum(1 - 2 * stall, 0) * obstructed
        by = Displacement(
            along=jnp.where(anchored, 7, 1) * along + (2 * surge - 4 * held_up * pace) * anchored,
            speed=jnp.where(anchored, 2.5, 0.5) * speed + (along - 1.5 * held_up * pace) * anchored,
            across=jnp.where(anchored, 2.0, 0.7) * across,
            heading=heading * 2.5 / (pace + 8),
        )
        car = displace(drive, by)
        # The rates say what a driver has just done, which a student's need not match.
        car = car._replace(
            acceleration=car.acceleration + 3 * surge, yaw_rate=car.yaw_rate + 0.2 * swerve
        )
        obstacle, blocker = _obstacle(drive, by, car, obstructed, keys[3])
        world = log.world(scene, step)
        both = jax.tree.map(lambda *pair: jnp.stack(pair), car, blocker)
        world = world._replace(agents=world.agents.put(jnp.array([agent, -1]), both))

        shortest, longest = _ANCHOR_STEPS
        ahead = (shortest * (longest / shortest) ** reach).astype(jnp.int32)
        anchor = keep_anchor(logged_anchor(log, scene, agent, step, ahead, car), anchored)
        target, known = recovery_target(drive, by, jnp.clip(ahead * DT, 2.5, 5), obstacle)
        observation = observe(roads, scene, world, agent)
        if self.config.noisy_context:
            observation = _noised(observation, self.config.noisy_context, keys[4])
        return Example(observation, anchor, target, known, jnp.ones(()), scene)


def _noised(observation: Observation, share: float, key: Array) -> Observation:
    """Each agent is noised at a logit-normal level of its own, which the model is not told."""
    agents, (chance_key, noise_key) = observation.agents, jax.random.split(key)
    logit, *noise = jax.random.normal(noise_key, (5, len(agents.x)))
    level = jax.nn.sigmoid(0.25 * logit) * agents.valid * jax.random.bernoulli(chance_key, share)
    names = ("x", "y", "vx", "vy")
    noised = {n: getattr(agents, n) + level * e for n, e in zip(names, noise, strict=True)}
    return observation._replace(agents=agents._replace(**noised))


def _obstacle(
    drive: LoggedDrive, by: Displacement, car: Agents, present: Array, key: Array
) -> tuple[Obstacle, Agents]:
    headway, gap, pace, braking, across, length = jax.random.uniform(key, (6,))
    speed = car.speed * jnp.maximum(1.5 * pace - 0.4, 0)
    obstacle = Obstacle(
        gap=0.5 + 8 * gap + (0.3 + 2.7 * headway**2) * jnp.abs(car.speed),
        speed=jnp.maximum(speed, 0),
        braking=jnp.maximum(8 * braking - 3, 0) * (speed > 0),
        present=present,
    )
    length = 4 + 2 * length
    station = by.along + (car.length + length) / 2 + obstacle.gap
    pose = drive.pose_at(station, by.across / 2 + 2 * across - 1, 0.0)
    blocker = car._replace(
        **pose._asdict(),
        vx=obstacle.speed * pose.cos,
        vy=obstacle.speed * pose.sin,
        acceleration=-obstacle.braking,
        yaw_rate=jnp.zeros(()),
        length=length,
        width=0.43 * length,
        valid=present,
    )
    return obstacle, blocker
