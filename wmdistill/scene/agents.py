"""The state of agents, as the simulator holds it: one array a field, all of one shape."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wmdistill.scene.gathering import take
from wmdistill.scene.scene import DT, STEPS, AgentKind, Tracks

Array = Any  # NumPy while a scene is indexed on the host, JAX from then on.

TYPES = (AgentKind.VEHICLE, AgentKind.PEDESTRIAN, AgentKind.CYCLIST)  # The ways to move.
# Logged speeds and headings are noisy, so their rates are averaged over about 0.3 s of the past.
_RATE_SMOOTHING = 0.3


class Agents(NamedTuple):
    """Positions are box centres. Headings are unit vectors, so that no step needs trigonometry."""

    x: Array
    y: Array
    z: Array
    cos: Array
    sin: Array
    vx: Array
    vy: Array
    acceleration: Array  # Along the heading, m/s², smoothed.
    yaw_rate: Array  # rad/s, smoothed.
    length: Array
    width: Array
    height: Array
    kind: Array  # AgentKind
    valid: Array

    @property
    def speed(self) -> Array:
        """Along the heading: negative when reversing."""
        return self.vx * self.cos + self.vy * self.sin

    @property
    def heading(self) -> Array:
        return jnp.arctan2(self.sin, self.cos)

    def take(self, index: Any) -> Agents:
        return take(self, index)

    def put(self, index: Array, others: Agents) -> Agents:
        return jax.tree.map(lambda own, new: own.at[index].set(new), self, others)

    def where(self, mask: Array, others: Agents) -> Agents:
        """These agents where `mask` holds, and `others` elsewhere."""
        return jax.tree.map(lambda own, other: jnp.where(mask, own, other), self, others)


def type_of(kind: Array) -> Array:
    """A place in `TYPES`. What is of no known kind moves like a vehicle."""
    return (kind == TYPES[1]) * 1 + (kind == TYPES[2]) * 2


def with_rates(before: Agents, after: Agents) -> Agents:
    """`after`, with the smoothed rates that follow from one step. Logs and simulation share it."""
    # Both products survive a heading that the log flips by half a turn.
    alignment = before.cos * after.cos + before.sin * after.sin
    turn = (before.cos * after.sin - before.sin * after.cos) * alignment
    gain = (after.vx - before.vx) * after.cos + (after.vy - before.vy) * after.sin
    known = before.valid & after.valid
    return after._replace(
        acceleration=known * _blend(before.acceleration, gain / DT),
        yaw_rate=known * _blend(before.yaw_rate, turn / DT),
    )


def _blend(average: Array, sample: Array) -> Array:
    return average + _RATE_SMOOTHING * (sample - average)


def logged_boxes(tracks: Tracks) -> Agents:
    """All steps of all tracks, as [T, A], with their rates left at zero."""
    valid = tracks.valid.T
    position, velocity, size = (
        np.where(valid, values.T, 0).astype(np.float32)
        for values in (tracks.position, tracks.velocity, tracks.size)
    )
    heading = np.where(valid, tracks.heading.T, 0).astype(np.float32)
    motion = *position, np.cos(heading), np.sin(heading), *velocity
    rates = np.zeros_like(heading), np.zeros_like(heading)
    return Agents._make([*motion, *rates, *size, (valid * tracks.kind).astype(np.int8), valid])


def logged_agents(tracks: Tracks) -> Agents:
    """The same with their rates. Each state depends on no later one."""
    agents = logged_boxes(tracks)
    # A blend is linear: what a step adds to an average of zero, plus its share of the one before.
    added = with_rates(agents.take(slice(-1)), agents.take(slice(1, None)))
    kept = np.float32(_blend(1.0, 0.0)) * (agents.valid[:-1] & agents.valid[1:])
    for rate, new in (agents.acceleration, added.acceleration), (agents.yaw_rate, added.yaw_rate):
        for step in range(STEPS - 1):
            rate[step + 1] = kept[step] * rate[step] + new[step]
    return agents
