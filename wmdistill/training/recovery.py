"""Targets from logs: the logged drive, as it goes on from a state that was put beside it.

With no displacement and no obstacle, the plan is the log itself. Otherwise it is the log plus an
error that dies away, in path coordinates (along, across), so a recovery still follows the road.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wmdistill.scene import geometry
from wmdistill.scene.agents import Agents, Array
from wmdistill.scene.scene import DT, STEPS
from wmdistill.sim.logged_drive import LoggedDrive, Pose
from wmdistill.sim.protocols import PLAN_STEPS, Plan, Target
from wmdistill.sim.vehicle import MAX_BRAKING, MAX_CURVATURE, REAR_AXLE, Action

_SPAN = int(PLAN_STEPS[-1])
ACTION_STEPS = 7  # Single logged steps are too noisy to label, so an action is fitted to 0.7 s.
_CORRECTION = (-4.0, 2.5)  # m/s², on top of the log's own acceleration
_MAX_CATCH_UP = 5.0  # m/s
# Gipps's safe speed: m/s² of braking, seconds of reaction and metres left at rest.
_BRAKING, _REACTION, _MARGIN = 3.5, 0.5, 2.0


class Displacement(NamedTuple):
    along: Array | float = 0.0  # m along the logged path
    speed: Array | float = 0.0  # m/s
    across: Array | float = 0.0  # m to the left
    heading: Array | float = 0.0  # rad


class Obstacle(NamedTuple):
    """A made-up vehicle ahead on the path."""

    gap: Array  # m, bumper to bumper
    speed: Array
    braking: Array  # m/s², until it stands
    present: Array


def displace(drive: LoggedDrive, by: Displacement) -> Agents:
    """The logged state, moved."""
    now = drive.now
    pose = drive.pose_at(jnp.asarray(by.along), by.across, by.heading)
    on_path = drive.pose_at(jnp.zeros(()), 0.0, 0.0)
    turn = geometry.vector_to_local(on_path, pose.cos, pose.sin)
    cos, sin = geometry.rotate(*turn, now.cos, now.sin)
    length = geometry.norm(cos, sin)
    cos, sin = cos / length, sin / length
    speed = jnp.maximum(now.speed + by.speed, jnp.minimum(now.speed, 0))
    vx, vy = geometry.rotate(cos, sin, speed, geometry.vector_to_local(now, now.vx, now.vy)[1])
    x, y = now.x + pose.x - on_path.x, now.y + pose.y - on_path.y
    return now._replace(x=x, y=y, cos=cos, sin=sin, vx=vx, vy=vy)


def recovery_target(
    drive: LoggedDrive,
    by: Displacement,
    seconds: Array | float = 3.0,
    obstacle: Obstacle | None = None,
) -> tuple[Target, Array]:
    """How to rejoin the log in `seconds` from `displace(drive, by)`, and which steps are known."""
    start = displace(drive, by)
    steps = jnp.minimum(drive.step + jnp.arange(_SPAN + 1), STEPS - 1)
    logged, logged_station = drive.states.take(steps), drive.stations[steps]
    lead, speed = _speed_profile(logged.speed, logged_station, by, start.speed, seconds, obstacle)

    def pose_after(travel: Array) -> Pose:
        # A cubic that takes the sideways error and its slope to zero, a small one sooner.
        distance = (1.4 + 0.5 * jnp.abs(by.across)) * jnp.maximum(start.speed, 5.0)
        u = jnp.clip(travel / distance, 0, 1)
        slope = by.heading * distance
        across = (1 - u) ** 2 * (by.across * (1 + 2 * u) + slope * u)
        heading = (1 - u) * (slope * (1 - 3 * u) - 6 * by.across * u) / distance
        return drive.pose_at(by.along + travel, across, heading)

    # What the log does off its own path (jitter, reversing, turning on the spot) is kept.
    planned = pose_after((logged_station + lead)[PLAN_STEPS] - by.along)
    on_path, truth = drive.pose_at(logged_station[PLAN_STEPS], 0.0, 0.0), logged.take(PLAN_STEPS)
    x, y = geometry.to_local(
        start, planned.x + truth.x - on_path.x, planned.y + truth.y - on_path.y
    )
    turn = geometry.vector_to_local(on_path, truth.cos, truth.sin)
    cos, sin = geometry.vector_to_local(start, *geometry.rotate(*turn, planned.cos, planned.sin))
    plan = Plan(x, y, jnp.arctan2(sin, cos), speed[PLAN_STEPS])

    times = (np.arange(ACTION_STEPS + 1) - ACTION_STEPS / 2) * DT
    acceleration = (speed[: ACTION_STEPS + 1] * times).sum() / (times**2).sum()
    aim = pose_after(jnp.maximum(start.speed * ACTION_STEPS * DT, 3.0))
    action = Action(acceleration, _arc_to(start, aim))
    return Target(plan, action), drive.step + PLAN_STEPS <= drive.end


def _arc_to(start: Agents, aim: Pose) -> Array:
    """The curvature of the arc that takes the rear axle to where it is at `aim`."""
    axle = REAR_AXLE * start.length
    x, y = geometry.to_local(start, *geometry.to_world(aim, -axle, 0.0))
    return jnp.clip(2 * y / ((x + axle) ** 2 + y**2 + 1e-3), -MAX_CURVATURE, MAX_CURVATURE)


def _speed_profile(
    logged_speed: Array,
    logged_station: Array,
    by: Displacement,
    start_speed: Array,
    seconds: Array | float,
    obstacle: Obstacle | None,
) -> tuple[Array, Array]:
    """How far ahead of the log the plan is, and its speed, at each step."""

    def tick(
        carry: tuple[Array, Array], step: Array
    ) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        lead, speed = carry
        surplus, left = speed - logged_speed[step], jnp.maximum(seconds - step * DT, 1.5)
        correction = jnp.clip(-6 * lead / left**2 - 4 * surplus / left, *_CORRECTION)
        catch_up = jnp.minimum(surplus + correction * DT, jnp.maximum(surplus, _MAX_CATCH_UP))
        wanted = logged_speed[step + 1] + catch_up
        if obstacle is not None:
            safe = _safe_speed(
                obstacle, (step + 1) * DT, logged_station[step + 1] + lead - by.along
            )
            wanted = jnp.minimum(wanted, jnp.maximum(safe, speed - MAX_BRAKING * DT))
        wanted = jnp.maximum(wanted, jnp.minimum(logged_speed[step + 1], 0))
        lead += (surplus + wanted - logged_speed[step + 1]) / 2 * DT
        return (lead, wanted), (lead, wanted)

    first = jnp.asarray(by.along, jnp.float32), start_speed
    _, (lead, speed) = jax.lax.scan(tick, first, jnp.arange(_SPAN))
    return jnp.append(first[0], lead), jnp.append(start_speed, speed)


def _safe_speed(obstacle: Obstacle, time: Array, travelled: Array) -> Array:
    """The speed from which the car can still stop, should the obstacle brake as hard as it can."""
    moving = jnp.minimum(time, obstacle.speed / (obstacle.braking + 1e-6))
    speed = obstacle.speed - obstacle.braking * moving
    room = obstacle.gap + (obstacle.speed + speed) / 2 * moving - travelled - _MARGIN
    reaction = _BRAKING * _REACTION
    safe = jnp.sqrt(jnp.maximum(reaction**2 + speed**2 + 2 * _BRAKING * room, 0)) - reaction
    return jnp.where(obstacle.present, safe, jnp.inf)
