"""Frames: agents at the ends of tokens, with the rates that their last token implies."""

import jax
import jax.numpy as jnp

from wmdistill.models.tokens.vocabulary import TOKEN_STEPS
from wmdistill.scene import geometry
from wmdistill.scene.agents import Agents
from wmdistill.scene.scene import DT

TOKEN_TIME = TOKEN_STEPS * DT
_LARGEST_TURN = 1.5  # rad in one token. More is a heading that the log has flipped.


def next_frame(frame: Agents, reached: Agents) -> Agents:
    """It is the same for an agent that took a token and for one that someone else moved.

    An agent that has just appeared keeps its own velocity.
    """
    cos, sin = geometry.vector_to_local(frame, reached.cos, reached.sin)
    turn = jnp.arctan2(sin, cos)
    vx, vy = (reached.x - frame.x) / TOKEN_TIME, (reached.y - frame.y) / TOKEN_TIME
    moved = reached._replace(vx=vx, vy=vy, yaw_rate=turn / TOKEN_TIME)
    moved = moved._replace(acceleration=(moved.speed - frame.speed) / TOKEN_TIME)
    return moved.where(frame.valid & (jnp.abs(turn) < _LARGEST_TURN), reached)


def history_frames(history: Agents) -> Agents:
    """The two past frames [2, N], from the states [3, N] at -1 s, -0.5 s and the present."""
    first = history.take(0)
    # As if it had come there by a token, whose speed is that of its middle.
    lag = first.acceleration * TOKEN_TIME / 2
    first = first._replace(vx=first.vx - lag * first.cos, vy=first.vy - lag * first.sin)
    earlier = next_frame(first, history.take(1))
    frames: Agents = jax.tree.map(
        lambda *pair: jnp.stack(pair), earlier, next_frame(earlier, history.take(2))
    )
    return frames
