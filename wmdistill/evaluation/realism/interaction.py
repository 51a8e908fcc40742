"""The distance to the nearest object, and the time to collision."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wmdistill.evaluation.realism.motion import Boxes, speed
from wmdistill.scene import geometry
from wmdistill.scene.agents import Array
from wmdistill.scene.scene import FUTURE

_BLOCK = 32  # Agents in one call, so that one program serves scenes of any size.
_FAR = 1e10
_ROUNDING = 0.35  # A corner's radius, as a share of the box's shorter side.
_LONGEST_TIME = 5.0  # s


class _Block(NamedTuple):
    boxes: Boxes  # [block, R, 80], and sizes [block]
    heading: Array
    speed: Array  # In the plane.
    valid: Array


class _Nearest(NamedTuple):
    """[R, 80], among the agents tried so far."""

    distance: Array
    gap: Array  # To the leader,
    closing: Array  # and the speed at which it closes.


def interaction_features(
    poses: np.ndarray, valid: np.ndarray, size: np.ndarray, evaluated: np.ndarray
) -> list[dict[str, Array]]:
    """For each evaluated agent, from poses [A, 4, R, STEPS] and validity [A, R, STEPS]."""
    blocks = []
    for first in range(0, len(poses), _BLOCK):
        rows = np.minimum(first + np.arange(_BLOCK), len(poses) - 1)
        blocks.append(_block(poses[rows], valid[rows], size[rows]))
    far = np.full(valid[0, :, FUTURE].shape, _FAR, np.float32)
    features = []
    for agent in evaluated.tolist():
        nearest = _Nearest(far, far, np.zeros_like(far))
        for number, block in enumerate(blocks):
            count, own_place = min(len(poses) - number * _BLOCK, _BLOCK), agent - number * _BLOCK
            own = blocks[agent // _BLOCK], agent % _BLOCK
            nearest, found = _among(nearest, *own, block, count, own_place)
        features.append(found)
    return features


@jax.jit
def _block(poses: Array, valid: Array, size: Array) -> _Block:
    poses = poses.swapaxes(0, 1)
    boxes = Boxes.of(poses, size.T)
    return _Block(boxes, poses[3, ..., FUTURE], speed(poses[:2])[..., FUTURE], valid[..., FUTURE])


@jax.jit
def _among(
    nearest: _Nearest, home: _Block, row: Array, block: _Block, count: Array, own_place: Array
) -> tuple[_Nearest, dict[str, Array]]:
    own = jax.tree.map(lambda field: field[row], home)

    def meet(place: Array, nearest: _Nearest) -> _Nearest:
        other = jax.tree.map(lambda field: field[place], block)
        there = other.valid & (place != own_place)
        distance = jnp.where(there & own.valid, _rounded_distance(own.boxes, other.boxes), _FAR)
        gap = jnp.where(there, _gap_ahead(own, other), _FAR)
        return _Nearest(
            jnp.minimum(distance, nearest.distance),
            jnp.minimum(gap, nearest.gap),
            jnp.where(gap < nearest.gap, own.speed - other.speed, nearest.closing),
        )

    nearest = jax.lax.fori_loop(0, count, meet, nearest)
    time = jnp.where(nearest.closing > 0, nearest.gap / nearest.closing, _LONGEST_TIME)
    return nearest, {
        "distance_to_nearest_object": nearest.distance,
        "time_to_collision": jnp.minimum(time, _LONGEST_TIME),
    }


def _rounded_distance(a: Boxes, b: Boxes) -> Array:
    """Each box is a smaller one, grown by the radius of its corners."""
    radii = [_ROUNDING * jnp.minimum(box.length, box.width) for box in (a, b)]
    a, b = (
        box._replace(length=box.length - 2 * radius, width=box.width - 2 * radius)
        for box, radius in zip((a, b), radii, strict=True)
    )
    separation = geometry.box_separation(a, b)
    apart = jnp.sqrt(jnp.minimum(_squared_from_corners(a, b), _squared_from_corners(b, a)))
    return jnp.where(separation > 0, apart, separation) - radii[0] - radii[1]


def _squared_from_corners(box: Boxes, other: Boxes) -> Array:
    """The least squared distance from a corner of `other` to `box`."""
    x, y = geometry.to_local(box, other.x, other.y)
    cos, sin = geometry.vector_to_local(box, other.cos, other.sin)
    squares = [
        jnp.maximum(abs(ahead) - box.length / 2, 0) ** 2
        + jnp.maximum(abs(left) - box.width / 2, 0) ** 2
        for ahead, left in geometry.corners(other._replace(x=x, y=y, cos=cos, sin=sin))
    ]
    return functools.reduce(jnp.minimum, squares)


def _gap_ahead(own: _Block, other: _Block) -> Array:
    """From bumper to bumper if `other` is ahead in the same direction, and far if not."""
    a, b = own.boxes, other.boxes
    x, y = geometry.to_local(a, b.x, b.y)
    cos, sin = map(abs, geometry.vector_to_local(a, b.cos, b.sin))
    gap = x - (a.length + b.length * cos + b.width * sin) / 2
    aside = abs(y) - (a.width + b.length * sin + b.width * cos) / 2
    turn = abs(other.heading - own.heading)  # Quirk: it is not wrapped.
    in_line = (aside < -0.5) | ((aside < 0) & (turn <= np.radians(10)))
    return jnp.where((gap > 0) & (turn <= np.radians(75)) & in_line, gap, _FAR)
