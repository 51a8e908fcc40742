"""Plane geometry on poses and boxes. Everything broadcasts.

There is no matrix product here, so results are full float32 on every back end. The tests for
contact stay in NumPy when they are given NumPy arrays.
"""

from typing import Any

import jax
import jax.numpy as jnp

from wmdistill.scene.agents import Agents, Array

# Things further above or below each other than this are on different roads.
LEVEL_HEIGHT = 3.0


def rotate(cos: Array, sin: Array, x: Array, y: Array) -> tuple[Array, Array]:
    return cos * x - sin * y, sin * x + cos * y


def vector_to_local(frame: Any, x: Array, y: Array) -> tuple[Array, Array]:
    """Ahead and to the left of `frame`, which is anything with x, y, cos and sin."""
    return rotate(frame.cos, -frame.sin, x, y)


def to_local(frame: Any, x: Array, y: Array) -> tuple[Array, Array]:
    return vector_to_local(frame, x - frame.x, y - frame.y)


def to_world(frame: Any, ahead: Array, left: Array) -> tuple[Array, Array]:
    x, y = rotate(frame.cos, frame.sin, ahead, left)
    return frame.x + x, frame.y + y


def pose_to_local(frame: Any, poses: Any) -> Any:
    """`poses`, a named tuple with x, y, z, cos and sin, as seen from `frame`."""
    x, y = to_local(frame, poses.x, poses.y)
    cos, sin = vector_to_local(frame, poses.cos, poses.sin)
    return poses._replace(x=x, y=y, z=poses.z - frame.z, cos=cos, sin=sin)


def agents_to_local(frame: Agents, agents: Agents) -> Agents:
    vx, vy = vector_to_local(frame, agents.vx, agents.vy)
    return pose_to_local(frame, agents)._replace(vx=vx, vy=vy)


def moved(poses: Any, ahead: Array, left: Array, turn: Array) -> Any:
    """Each by so much in its own frame."""
    x, y = to_world(poses, ahead, left)
    cos, sin = rotate(jnp.cos(turn), jnp.sin(turn), poses.cos, poses.sin)
    return poses._replace(x=x, y=y, cos=cos, sin=sin)


def norm(x: Array, y: Array) -> Array:
    """A length whose gradient is finite at zero."""
    return jnp.sqrt(x * x + y * y + 1e-12)


def nearest(distances: Array) -> Array:
    """`argmin` along the last axis, but for very near ties. A CPU can vectorise this one.

    Floats that are not negative sort as their bits do, and the lowest bits make room for the index.
    """
    count = distances.shape[-1]  # In an export, it is a symbol.
    low = (1 << (32 - jax.lax.clz(jnp.int32(count - 1) | 255))) - 1
    bits = jax.lax.bitcast_convert_type(distances.astype(jnp.float32), jnp.int32)
    return (bits & ~low | jnp.arange(count)).min(axis=-1) & low


def corners(box: Any) -> list[tuple[Array, Array]]:
    """Of anything with a pose, a length and a width."""
    signs = (1, 1), (1, -1), (-1, -1), (-1, 1)
    return [to_world(box, ahead * box.length / 2, left * box.width / 2) for ahead, left in signs]


def box_separation(a: Any, b: Any) -> Array:
    """The widest gap along any of the four box axes: negative exactly when the boxes overlap."""
    cos, sin = map(abs, vector_to_local(a, b.cos, b.sin))

    def widest_gap(own: Agents, other: Agents) -> Array:
        ahead, left = to_local(own, other.x, other.y)
        return _larger(
            abs(ahead) - (own.length + other.length * cos + other.width * sin) / 2,
            abs(left) - (own.width + other.length * sin + other.width * cos) / 2,
        )

    return _larger(widest_gap(a, b), widest_gap(b, a))


def _larger(a: Array, b: Array) -> Array:
    return (a + b).__array_namespace__().maximum(a, b)


def boxes_collide(a: Agents, b: Agents) -> Array:
    return (abs(a.z - b.z) <= LEVEL_HEIGHT) & (box_separation(a, b) < 0)


def box_touches_edge(box: Agents, start: Array, end: Array) -> Array:
    """For segments from `start` to `end`, each of them (x, y, z)."""
    (x0, y0, z0), (x1, y1, z1) = start, end
    ahead, left = to_local(box, (x0 + x1) / 2, (y0 + y1) / 2)
    half_ahead, half_left = vector_to_local(box, (x1 - x0) / 2, (y1 - y0) / 2)
    across = abs(ahead * half_left - left * half_ahead)
    return (
        (abs(ahead) <= box.length / 2 + abs(half_ahead))
        & (abs(left) <= box.width / 2 + abs(half_left))
        & (across <= (box.length * abs(half_left) + box.width * abs(half_ahead)) / 2)
        & (abs((z0 + z1) / 2 - box.z) <= LEVEL_HEIGHT)
    )


def closest_approach(a: Agents, b: Agents, horizon: float) -> tuple[Array, Array]:
    """When within `horizon` seconds, and how near, two centres pass at constant velocity."""
    x, y, vx, vy = b.x - a.x, b.y - a.y, b.vx - a.vx, b.vy - a.vy
    time = jnp.clip(-(x * vx + y * vy) / (vx * vx + vy * vy + 0.1), 0, horizon)
    return time, norm(x + vx * time, y + vy * time)


def interpolate(at: Array, knots: Array, values: Array) -> Array:
    """`jnp.interp` for a few knots, as plain arithmetic that fuses with what is around it."""
    shares = jnp.clip((at[..., None] - knots[:-1]) / (knots[1:] - knots[:-1]), 0, 1)
    return values[0] + (shares * jnp.diff(values)).sum(axis=-1)
