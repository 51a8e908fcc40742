"""Boxes and speeds from poses [4, ..., STEPS], cut to the future."""

from typing import NamedTuple

import jax.numpy as jnp

from wmdistill.scene.agents import Array
from wmdistill.scene.scene import DT, FUTURE


class Boxes(NamedTuple):
    x: Array
    y: Array
    cos: Array
    sin: Array
    length: Array
    width: Array

    @classmethod
    def of(cls, poses: Array, size: Array) -> Boxes:
        """NumPy or JAX."""
        x, y, _, heading = poses[..., FUTURE]
        namespace = poses.__array_namespace__()
        return cls(x, y, namespace.cos(heading), namespace.sin(heading), size[0], size[1])


def _across(values: Array) -> Array:
    """The next step's value less the last one's; NaN at both ends."""
    ends = [(0, 0)] * (values.ndim - 1) + [(1, 1)]
    return jnp.pad(values[..., 2:] - values[..., :-2], ends, constant_values=jnp.nan)


def speed(position: Array) -> Array:
    """At all steps, from two coordinates or three."""
    return jnp.sqrt(sum(_across(axis) ** 2 for axis in position)) / (2 * DT)


def kinematics(poses: Array) -> dict[str, Array]:
    linear = speed(poses[:3])
    angular = ((_across(poses[3]) + jnp.pi) % (2 * jnp.pi) - jnp.pi) / (2 * DT)
    features = {
        "linear_speed": linear,
        "linear_acceleration": _across(linear) / (2 * DT),
        "angular_speed": angular,
        "angular_acceleration": _across(angular) / (2 * DT),
    }
    return {name: values[..., FUTURE] for name, values in features.items()}
