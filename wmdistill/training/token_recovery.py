"""Clips in which vehicles are nudged off their log at every token, and aim to ease back to it.

In a log, the best guess at the next token is the last one. A model that is never nudged learns
little else, and nothing then stops the errors of its own draws from adding up.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from wmdistill.models.tokens.frames import TOKEN_TIME
from wmdistill.models.tokens.sequences import Clip
from wmdistill.scene import geometry
from wmdistill.scene.agents import Agents, Array
from wmdistill.scene.scene import AgentKind
from wmdistill.sim.vehicle import REAR_AXLE

# Along the path, and across it.
_EASING = np.array([[1.8], [1.1]], np.float32)  # s of driving, in which an error falls by 1/e
_NUDGE = np.array([[1.5], [1.3]], np.float32)  # m/s², the largest deviation
_SLOW = 5.0  # m/s. Below it, nudges shrink and easing takes longer.


def nudged(clip: Clip, share: float, key: Array) -> Clip:
    """Errors change with the distance driven, so nobody slides or backs up to mend one."""
    states = jax.tree.map(lambda *two: jnp.concatenate(two), clip.history, clip.future)
    size_key, first_key, nudge_key = jax.random.split(key, 3)
    chance, size = jax.random.uniform(size_key, (2, states.x.shape[1]))
    size *= (chance < share) & (states.kind == AgentKind.VEHICLE).any(axis=0)
    speeds = jnp.maximum(states.speed, 0)[:, None]
    paces = jnp.maximum(speeds, _SLOW)
    kicks = size * _NUDGE * TOKEN_TIME * jnp.minimum(speeds / 2, 1) / paces

    def one_token(errors: tuple[Array, Array], inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        """Critically damped. An error is an offset, and its slope over distance."""
        (offset, slope), (leg, length, kick) = errors, inputs
        growth, fade = slope + offset / length, jnp.exp(-leg / length)
        aim = (offset + growth * leg) * fade, (slope - growth * leg / length) * fade
        reached = aim[0] + kick * leg / 2, aim[1] + kick
        return reached, (aim, reached)

    # The first errors are as large as nudges make them in the long run.
    offset, slope = jax.random.normal(first_key, (2, *kicks[0].shape)) * kicks[0]
    first = 0.8 * offset * _EASING * paces[0], 0.8 * slope
    inputs = speeds * TOKEN_TIME, paces * _EASING, kicks * jax.random.normal(nudge_key, kicks.shape)
    errors: Any = jax.lax.scan(one_token, first, inputs)[1]
    aims, reached = (_off(states, *own) for own in errors)
    past, future = slice(len(clip.history.x)), slice(len(clip.history.x), None)
    return clip._replace(
        history=reached.take(past), future=reached.take(future), aims=aims.take(future)
    )


def _off(states: Agents, offset: Array, slope: Array) -> Agents:
    (ahead, left), (pace, turn) = offset.swapaxes(0, 1), slope.swapaxes(0, 1)
    # What is ahead on a bend is also to its side.
    bend = jnp.clip(states.yaw_rate / jnp.maximum(states.speed, 2.0), -0.2, 0.2) * ahead
    left += REAR_AXLE * states.length * turn + bend * ahead / 2
    turn += bend
    vx, vy = geometry.rotate(jnp.cos(turn), jnp.sin(turn), states.vx, states.vy)
    moved: Agents = geometry.moved(states, ahead, left, turn)
    return moved._replace(vx=vx * (1 + pace), vy=vy * (1 + pace))
