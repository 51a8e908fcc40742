"""Controls, and the unicycle that turns them into states.

Controls are [actions, ..., 2]: acceleration and yaw rate in `UNITS`, each held for two steps.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from wmdistill.scene import geometry
from wmdistill.scene.agents import Agents, Array, type_of
from wmdistill.scene.scene import DT, HORIZON
from wmdistill.sim.vehicle import MAX_ACCELERATION, MAX_BRAKING, MAX_CURVATURE, REAR_AXLE

HOLD = 2  # steps
ACTIONS = HORIZON // HOLD
LEG_STEPS = 10  # The denoiser looks around anew after so many.
LEG_ACTIONS, LEGS = LEG_STEPS // HOLD, HORIZON // LEG_STEPS
UNITS = np.array([1.0, 0.15], np.float32)  # m/s², rad/s
LIMIT = 5.0  # Of a denoised control, in those units.
_GRIP = MAX_BRAKING  # m/s², sideways


def roll_out(start: Agents, controls: Array) -> Agents:
    """The state after each step. Whatever the controls, nobody exceeds the vehicle's limits.

    v' = max(v + a·DT, 0),  θ' = θ + ω·DT,  and the rear axle moves along the mean v and θ.
    """
    acceleration, yaw_rate = jnp.moveaxis(controls * UNITS, -1, 0)
    first = jnp.broadcast_to(jnp.maximum(start.speed, 0), acceleration.shape[1:])

    def speed_up(speed: Array, by: Array) -> tuple[Array, Array]:
        return _not_negative(speed + by * HOLD * DT), speed

    last, speeds = jax.lax.scan(speed_up, first, acceleration.clip(-MAX_BRAKING, MAX_ACCELERATION))
    acceleration = jnp.diff(speeds, axis=0, append=last[None]) / (HOLD * DT)
    acceleration, yaw_rate = (jnp.repeat(v, HOLD, axis=0) for v in (acceleration, yaw_rate))
    gain = acceleration * DT
    speed = first + jnp.cumsum(gain, axis=0)
    pace, wheeled = speed - gain / 2, type_of(start.kind) == 0
    sharpest = jax.lax.stop_gradient(jnp.minimum(MAX_CURVATURE * pace, _GRIP / (pace + 0.1)))
    yaw_rate = jnp.where(wheeled, yaw_rate.clip(-sharpest, sharpest), yaw_rate)
    turn, axle = jnp.cumsum(yaw_rate * DT, axis=0), wheeled * REAR_AXLE * start.length
    middle = turn - yaw_rate * DT / 2
    ahead = jnp.cumsum(pace * DT * jnp.cos(middle), axis=0) + axle * (jnp.cos(turn) - 1)
    left = jnp.cumsum(pace * DT * jnp.sin(middle), axis=0) + axle * jnp.sin(turn)
    path = geometry.moved(start, ahead, left, turn)
    vx, vy = geometry.rotate(path.cos, path.sin, speed, axle * yaw_rate)
    path = path._replace(vx=vx, vy=vy, acceleration=acceleration, yaw_rate=yaw_rate)
    return Agents(*(jnp.broadcast_to(field, speed.shape) for field in path))


@jax.custom_vjp
def _not_negative(speed: Array) -> Array:
    """At rest it passes on a gradient that asks for more speed, or nobody could learn to start."""
    return jnp.maximum(speed, 0)


def _backward(moves: Array, gradient: Array) -> Any:
    return (gradient * (moves | (gradient < 0)),)


_not_negative.defvjp(lambda speed: (jnp.maximum(speed, 0), speed > 1e-4), _backward)


def executed(path: Agents) -> Array:
    """The controls that a path from `roll_out` really took."""
    rates = jnp.stack([path.acceleration, path.yaw_rate], axis=-1) / UNITS
    return (rates[::HOLD] + rates[1::HOLD]) / HOLD


def logged_controls(states: Agents) -> tuple[Array, Array]:
    """Between states [1 + steps, ...], and which are known. None is taken across a gap."""
    before, after = states.take(slice(0, -1, HOLD)), states.take(slice(HOLD, None, HOLD))
    cos, sin = geometry.vector_to_local(before, after.cos, after.sin)
    changes = jnp.stack([after.speed - before.speed, jnp.arctan2(sin, cos)], axis=-1)
    known = before.valid & states.valid[1::HOLD] & after.valid
    return (changes / (HOLD * DT * UNITS)).clip(-LIMIT, LIMIT) * known[..., None], known
