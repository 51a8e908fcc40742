"""A planner that knows the future, to tell the crashes that can be avoided from those that cannot.

It keeps to a given drive until some moment. Then it brakes or speeds up for a while, perhaps
swerves, and takes the drive up again. Of all such escapes it wants the roomiest and mildest.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np

from wmdistill.fusion import materialised
from wmdistill.scene import geometry
from wmdistill.scene.agents import Agents, Array
from wmdistill.scene.episodes import MIN_TRAVEL
from wmdistill.scene.pool import Roads
from wmdistill.scene.scene import DT, HORIZON, PRESENT
from wmdistill.sim.logged_drive import LoggedDrive

_ONSETS = 0.3, 0.8, 1.3, 2.0, 2.8, 3.6, 4.5, 5.5  # s
_SURGES = -6.0, -4.0, -2.5, -1.2, 0.0, 1.5  # m/s²
_SPELLS = 1.0, 2.0, 4.0  # s
_ONSET, _SURGE, _SPELL = np.array([*itertools.product(_ONSETS, _SURGES, _SPELLS)], np.float32).T
_SWERVES = np.array([0, -0.8, 0.8, -1.6, 1.6], np.float32)[:, None, None]  # m to the left
_RESUMING = 1.5  # m/s²
_BERTH, _ROOM = 3.0, 1.0  # m from the threat and from the rest. More is not worth anything.
_SETTLED = 15  # steps
_WATCHED, _TRIED = 12, 3


def escape(
    roads: Roads, scene: Array, drive: LoggedDrive, others: Agents, threat: Array
) -> tuple[Agents, Array]:
    """A path [80] among `others` [80, A], and whether it touches neither them nor a road edge.

    It gives the agent `threat` a wide berth: a policy that copies a narrow escape does not escape.
    """
    paths, burden = _candidates(drive)
    planned = drive.states.take((slice(PRESENT + 1, None), None))
    # Whoever comes near the drive at any time may be met by a car that is late or early.
    sparse = others.take((slice(None, None, 4), None))
    squared = (sparse.x - planned.x[::4]) ** 2 + (sparse.y - planned.y[::4]) ** 2
    squared = jnp.where(sparse.valid, squared, jnp.inf).min(axis=(0, 1)).at[threat].set(-1)
    gaps = _gaps(paths, others.take((..., jax.lax.top_k(-squared, _WATCHED)[1])))
    # The squeeze that every path has at its start says nothing about which is best.
    later = gaps[:, _SETTLED:].min(axis=1)
    room = jnp.minimum(later[:, 0], _BERTH) + jnp.minimum(later[:, 1:].min(axis=1), _ROOM)
    travel = geometry.norm(paths.x[:, -1] - drive.now.x, paths.y[:, -1] - drive.now.y)
    usable = (gaps.min(axis=(1, 2)) > 0) & (travel >= MIN_TRAVEL)
    merits = jnp.where(usable, 2 * room - burden, -jnp.inf).reshape(len(_SWERVES), -1)
    # The best few of each swerve are tried, since a road edge can void all of one.
    merit, tried = jax.lax.top_k(merits, _TRIED)
    paths = paths.take((tried + merits.shape[1] * np.arange(len(merits))[:, None]).ravel())
    crosses = jax.vmap(jax.vmap(roads.exact_edges.crossed_by, (None, 0)), (None, 0))(scene, paths)
    clear = (_gaps(paths, others).min(axis=(1, 2)) > 0) & ~crosses.any(axis=1)
    merit = jnp.where(clear, merit.ravel(), -jnp.inf)
    return paths.take(merit.argmax()), merit.max() > -jnp.inf


def _gaps(paths: Agents, others: Agents) -> Array:
    """[C, 80, A]"""
    own, others = materialised((paths.take((..., None)), others))
    counted = others.valid & (jnp.abs(others.z - own.z) <= geometry.LEVEL_HEIGHT)
    return materialised(jnp.where(counted, geometry.box_separation(own, others), jnp.inf))


def _candidates(drive: LoggedDrive) -> tuple[Agents, Array]:
    """Paths [C, 80], and how much each asks of a driver."""
    times, usual = DT * np.arange(HORIZON), jnp.diff(drive.stations)[PRESENT:] / DT

    def pace(speed: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        time, wanted = now
        resumed = wanted.clip(speed - 2 * _RESUMING * DT, speed + _RESUMING * DT)
        changed = jnp.where((time < _ONSET + _SPELL) & (_SURGE != 0), speed + _SURGE * DT, resumed)
        speed = jnp.where(time < _ONSET, wanted, jnp.maximum(changed, 0))
        return speed, speed

    speeds = jax.lax.scan(pace, jnp.full(len(_ONSET), drive.now.speed), (times, usual))[1].T
    stations = jnp.cumsum(speeds, axis=1) * DT
    onset = np.round(_ONSET / DT).astype(int)[:, None]
    since = stations - drive.stations[PRESENT + onset]
    reach = jnp.maximum(1.5 * jnp.take_along_axis(speeds, onset + 5, axis=1), 10.0)
    out, back = ((since / reach - lag).clip(0, 1) for lag in (0, 1 + _SPELL[:, None] / 2))
    across = _SWERVES * (out**2 * (3 - 2 * out) - back**2 * (3 - 2 * back))
    slope = _SWERVES * 6 * (out * (1 - out) - back * (1 - back)) / reach
    pose = drive.pose_at(stations, across, jnp.arctan(slope))
    length = geometry.norm(pose.cos, pose.sin)
    cos, sin = pose.cos / length, pose.sin / length
    z = jnp.interp(stations, drive.stations, drive.states.z)
    paths = drive.now._replace(
        x=pose.x, y=pose.y, z=z, cos=cos, sin=sin, vx=speeds * cos, vy=speeds * sin
    )
    behind = jnp.abs(stations - drive.stations[PRESENT + 1 :]).mean(axis=1)
    # Lessons to brake and lessons to speed up would cancel, so the latter is a last resort.
    burden = 0.1 * behind + 0.3 * np.abs(_SURGE) + 3 * (_SURGE > 0)
    burden = burden + 1.2 * np.abs(_SWERVES[..., 0])
    flat = (jnp.broadcast_to(field, across.shape).reshape(-1, HORIZON) for field in paths)
    return materialised(Agents(*flat)), burden.ravel()
