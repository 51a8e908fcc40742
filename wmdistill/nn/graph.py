"""A scene as a graph: who listens to whom, and how each sender lies from its receiver.

No absolute coordinate is in a relation. Receivers may have any shape; senders add an axis K.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from wmdistill.nn import features
from wmdistill.scene import geometry
from wmdistill.scene.agents import Agents, Array
from wmdistill.scene.gathering import take
from wmdistill.scene.map_layers import PieceKind, Pieces
from wmdistill.scene.pool import Roads, StopLines
from wmdistill.sim import observation

_SHARES = (4, 3, 1)  # Of lanes, road edges and markings, in eighths of any number of pieces.
_PIECES_PER_AGENT = 96
_MOST_PIECES = 4096  # RoadNet's search for neighbours grows with the square of this.


class Edges(NamedTuple):
    sender: Array  # [..., K]
    scalars: Array  # [..., K, 3]: place and heading, for Fourier waves
    features: Array  # [..., K, F]
    valid: Array


class Street(NamedTuple):
    """The part of one map that a model reads."""

    layers: tuple[Pieces, ...]  # Lanes, road edges and markings.
    stop_lines: StopLines
    listed: Array  # Which of those are this scene's.

    @classmethod
    def around(
        cls, roads: Roads, scene: Array, agents: Agents, seconds: float, pieces: int | None = None
    ) -> Street:
        """The `pieces` that `agents` [N] are likeliest to need, judged by their present alone."""
        pieces = pieces or min(_PIECES_PER_AGENT * len(agents.x), _MOST_PIECES)
        speed = geometry.norm(agents.vx, agents.vy)
        x, y = agents.x + agents.vx * seconds / 2, agents.y + agents.vy * seconds / 2
        reach = 12 + (speed / 2 + jnp.minimum(speed, 2)) * seconds

        def crop(whole: Pieces, count: int) -> Pieces:
            squared = ((whole.x - x[:, None]) ** 2 + (whole.y - y[:, None]) ** 2) / (
                reach[:, None] ** 2
            )
            need = -jnp.where(agents.valid[:, None] & whole.valid, squared, jnp.inf).min(axis=0)
            chosen = take(whole, jax.lax.top_k(need, min(count, len(need)))[1])
            return observation.masked(chosen, chosen.valid)

        wholes = [layer.whole(scene) for layer in (roads.lanes, roads.edges, roads.markings)]
        return cls(tuple(map(crop, wholes, _split(pieces), strict=True)), *roads.stop_lines(scene))

    @classmethod
    def blank(cls) -> Street:
        """Enough to give a network's parameters their shapes."""
        blank = jax.tree.map(jnp.asarray, observation.blank_observation())
        lines = StopLines(*blank.signals[: len(StopLines._fields)])
        return cls((blank.pieces,) * 3, lines, blank.signals.valid)

    @property
    def pieces(self) -> Pieces:
        joined: Pieces = jax.tree.map(lambda *parts: jnp.concatenate(parts), *self.layers)
        return joined

    def mirrored(self, sign: Array) -> Street:
        """A road edge is also turned round, so that the road stays on its left."""

        def flip(pieces: Pieces) -> Pieces:
            pieces = observation.mirror(pieces, sign)
            turn = jnp.where(pieces.kind == PieceKind.ROAD_EDGE, sign, 1)
            return pieces._replace(cos=pieces.cos * turn, sin=pieces.sin * turn)

        lines = observation.mirror(self.stop_lines, sign)
        return Street(tuple(map(flip, self.layers)), lines, self.listed)

    def nearest(self, x: Array, y: Array, count: int, radius: float) -> tuple[Array, Pieces]:
        """Each layer has its share, so that a knot of lanes cannot hide a road edge."""
        found, first = [], 0
        for layer, share in zip(self.layers, _split(count), strict=True):
            squared = (layer.x - x[..., None]) ** 2 + (layer.y - y[..., None]) ** 2
            closeness = jnp.where(layer.valid, -squared, -jnp.inf)
            closeness, chosen = jax.lax.top_k(closeness, min(share, len(layer.x)))
            found.append((chosen + first, closeness > -(radius**2)))
            first += len(layer.x)
        sender, near = (jnp.concatenate(parts, axis=-1) for parts in zip(*found, strict=True))
        return sender, take(self.pieces, sender)._replace(valid=near)


def _split(count: int) -> list[int]:
    return [max(count * share // sum(_SHARES), 1) for share in _SHARES]


def _beside_senders(receivers: Any) -> Any:
    return take(receivers, (..., None))


def _visible(local: Any, receivers: Any) -> Any:
    return observation.masked(local, local.valid & receivers.valid & observation.on_level(local))


def _edges(sender: Array, local: Any, plain: Array) -> Edges:
    # An angle would jump at ±π, which is just where followers and oncoming lanes are.
    return Edges(sender, features.stack(local.x, local.y, 10 * local.sin), plain, local.valid)


def _placement(local: Any) -> list[Array]:
    return [features.squash(local.x, 10), features.squash(local.y, 3), local.cos, local.sin]


def piece_to_piece(street: Street, count: int, radius: float) -> Edges:
    own = _beside_senders(street.pieces)
    sender, near = street.nearest(own.x[:, 0], own.y[:, 0], count, radius)
    others = near.valid & (sender != jnp.arange(len(sender))[:, None])
    local = _visible(geometry.pose_to_local(own, near._replace(valid=others)), own)
    return _edges(sender, local, features.stack(*_placement(local)))


def piece_to_agent(street: Street, agents: Agents, count: int, radius: float) -> Edges:
    sender, near = street.nearest(*observation.view_centre(agents), count, radius)
    own = _beside_senders(agents)
    local = _visible(geometry.pose_to_local(own, near), own)
    ego = geometry.agents_to_local(own, own)
    plain = [features.piece_features(ego, local), features.course_features(ego, local)]
    return _edges(sender, local, jnp.concatenate(plain, axis=-1))


def signal_to_agent(street: Street, states: Array, agents: Agents) -> Edges:
    """For states [T, G] and agents [T, N]. A signal's state stands for it as a sender."""

    def facing(now: Array, ego: Agents) -> observation.VisibleSignals:
        return observation.facing_signals(street.stop_lines, street.listed, now, ego)

    own = _beside_senders(agents)
    local = _visible(jax.vmap(jax.vmap(facing, (None, 0)))(states, agents), own)
    return _edges(local.state.astype(jnp.int32), local, features.signal_features(own, local))


def agent_to_agent(
    agents: Agents, count: int, radius: float, receivers: int | None = None
) -> Edges:
    """Among agents [T, N] of the same step, to all or to the first `receivers` of them.

    Senders are numbered through all steps.
    """
    steps, size = agents.x.shape
    own = _beside_senders(agents.take((slice(None), slice(receivers))))
    distance, rank = observation.remoteness(own, agents.take((slice(None), None)))
    others = agents.valid[:, None] & ~jnp.eye(size, dtype=bool)[:receivers] & (distance < radius)
    score, chosen = jax.lax.top_k(jnp.where(others, -rank, -jnp.inf), min(count, size))
    step = jnp.arange(steps)[:, None, None]
    near = agents.take((step, chosen))._replace(valid=score > -jnp.inf)
    local = _visible(geometry.agents_to_local(own, near), own)
    plain = features.agent_features(geometry.agents_to_local(own, own), local, None)
    return _edges(step * size + chosen, local, plain)


def past_to_agent(agents: Agents, look_back: int) -> Edges:
    """To each of agents [look_back + T, N] but the first `look_back`, from its own steps before."""
    steps, size = agents.x.shape
    age = jnp.arange(1, look_back + 1)
    step, agent = jnp.arange(look_back, steps)[:, None, None] - age, jnp.arange(size)[:, None]
    own = _beside_senders(agents.take(slice(look_back, None)))
    local = _visible(geometry.agents_to_local(own, agents.take((step, agent))), own)
    change = features.squash(local.speed - own.speed, 1)
    ages = jnp.broadcast_to(age / look_back, change.shape)
    return _edges(step * size + agent, local, features.stack(*_placement(local), change, ages))
