"""A logged track as a path, with poses at any distance along and beside it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from wmdistill.scene import geometry
from wmdistill.scene.agents import Agents, Array
from wmdistill.scene.log import Log
from wmdistill.scene.scene import STEPS
from wmdistill.sim.vehicle import REAR_AXLE


class Pose(NamedTuple):
    x: Array
    y: Array
    cos: Array
    sin: Array


class LoggedDrive(NamedTuple):
    """The unbroken run of one track around one step."""

    states: Agents  # [T]; outside the run, its first or last state
    stations: Array  # [T], metres along the path, 0 at `step`
    step: Array
    end: Array

    @classmethod
    def of(cls, log: Log, scene: Array, agent: Array, step: Array) -> LoggedDrive:
        end = log.run_end(scene, agent, step)
        first = jnp.argmax(log.run_end(scene, agent, jnp.arange(STEPS)) == end)
        states = log.state(scene, agent, jnp.clip(jnp.arange(STEPS), first, end))
        return cls.along(states, step, end)

    @classmethod
    def along(cls, states: Agents, step: Array, end: Array) -> LoggedDrive:
        forward = jnp.diff(states.x) * states.cos[1:] + jnp.diff(states.y) * states.sin[1:]
        stations = jax.lax.cummax(jnp.cumsum(jnp.append(0.0, forward)))
        return cls(states, stations - stations[step], step, end)

    @property
    def now(self) -> Agents:
        return self.states.take(self.step)

    def pose_at(self, station: Array, across: Array | float, heading: Array | float) -> Pose:
        """With the rear axle `across` from the path, which goes straight on past its ends."""
        index = jnp.clip((self.stations <= station[..., None]).sum(axis=-1) - 1, 0, STEPS - 2)
        before, after = self.states.take(index), self.states.take(index + 1)
        along, length = (
            station - self.stations[index],
            self.stations[index + 1] - self.stations[index],
        )
        share = jnp.clip(along / (length + 1e-6), 0, 1)
        path = Pose(
            *(a + share * (b - a) for a, b in zip(_pose(before), _pose(after), strict=True))
        )
        axle = REAR_AXLE * self.now.length
        cos, sin = jnp.cos(heading), jnp.sin(heading)
        x, y = geometry.to_world(
            path, along - share * length + axle * (cos - 1), across + axle * sin
        )
        return Pose(x, y, *geometry.rotate(cos, sin, path.cos, path.sin))


def _pose(agents: Agents) -> Pose:
    return Pose(agents.x, agents.y, agents.cos, agents.sin)
