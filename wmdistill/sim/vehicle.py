"""A kinematic vehicle, and the imperfect actuators between it and its driver."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from wmdistill.scene import geometry
from wmdistill.scene.agents import Agents, Array, with_rates
from wmdistill.scene.scene import DT

MAX_BRAKING = 8.0  # m/s²
MAX_ACCELERATION = 5.0  # m/s²
MAX_CURVATURE = 0.35  # 1/m
# The point that does not slip sideways, in lengths behind the centre. Fitted to Waymo's logs.
REAR_AXLE = 0.25


class Action(NamedTuple):
    acceleration: Array  # m/s²
    curvature: Array  # 1/m, of the rear axle's path; positive to the left


def advance(car: Agents, action: Action) -> Agents:
    """One step of DT. Braking stops the car and never reverses it.

    v' = max(v + a·DT, 0),  s = (v + v')/2·DT,  θ' = θ + κ·s,  and the rear axle moves s along
    θ + κ·s/2.
    """
    acceleration = jnp.clip(action.acceleration, -MAX_BRAKING, MAX_ACCELERATION)
    curvature = jnp.clip(action.curvature, -MAX_CURVATURE, MAX_CURVATURE)
    speed = jnp.maximum(car.speed + acceleration * DT, jnp.minimum(car.speed, 0))
    distance = (car.speed + speed) / 2 * DT
    half_turn = jnp.cos(curvature * distance / 2), jnp.sin(curvature * distance / 2)
    mid_cos, mid_sin = geometry.rotate(*half_turn, car.cos, car.sin)
    cos, sin = geometry.rotate(*half_turn, mid_cos, mid_sin)
    axle = REAR_AXLE * car.length
    vx, vy = geometry.rotate(cos, sin, speed, axle * curvature * speed)
    moved = car._replace(
        x=car.x + distance * mid_cos + axle * (cos - car.cos),
        y=car.y + distance * mid_sin + axle * (sin - car.sin),
        cos=cos,
        sin=sin,
        vx=vx,
        vy=vy,
    )
    return with_rates(car, moved)


@dataclasses.dataclass(frozen=True)
class VehicleNoise:
    """The ranges from which each training episode draws its actuators. All zero is ideal."""

    delay: float = 0.2  # Up to this many seconds, in whole steps.
    lag: float = 0.15  # The time constant of a first-order lag, up to this many seconds.
    gain: float = 0.1  # Each command is scaled by 1 ± this.
    lateral_bias: float = 0.05  # ± this many m/s² sideways, as from wind or camber.


IDEAL = VehicleNoise(0.0, 0.0, 0.0, 0.0)


class Actuators(NamedTuple):
    """One car's. The last axis of `gain`, `queue` and `output` is (acceleration, curvature)."""

    delay: Array  # steps
    response: Array  # The share of the way to the command that one step covers.
    gain: Array
    lateral_bias: Array
    queue: Array  # Past commands, newest first.
    output: Array

    @classmethod
    def draw(cls, noise: VehicleNoise, car: Agents, key: Array, extreme: bool) -> Actuators:
        """An `extreme` one has the longest delay and lag, and gains and bias at either limit."""
        longest = round(noise.delay / DT)
        shares = jax.random.uniform(key, (5,))
        delay, lag, bias, *gains = shares.round().at[:2].set(1.0) if extreme else shares
        # They start out doing what the car is doing.
        doing = jnp.stack([car.acceleration, car.yaw_rate / jnp.maximum(car.speed, 1.0)])
        return cls(
            delay=jnp.minimum(delay * (longest + 1), longest).astype(jnp.int32),
            response=1 - jnp.exp(-DT / jnp.maximum(lag * noise.lag, 1e-6)),
            gain=1 + noise.gain * (2 * jnp.stack(gains) - 1),
            lateral_bias=noise.lateral_bias * (2 * bias - 1),
            queue=jnp.tile(doing, (longest + 1, 1)),
            output=doing,
        )

    def apply(self, command: Action, speed: Array) -> tuple[Actuators, Action]:
        queue = jnp.concatenate([jnp.stack(command)[None], self.queue[:-1]])
        output = self.output + self.response * (self.gain * queue[self.delay] - self.output)
        drift = self.lateral_bias / jnp.maximum(speed, 5.0) ** 2
        return self._replace(queue=queue, output=output), Action(output[0], output[1] + drift)
