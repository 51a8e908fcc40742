"""Clips of the log, and the sequences of frames and target tokens that are made from them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from wmdistill.models.tokens.frames import TOKEN_TIME, history_frames, next_frame
from wmdistill.models.tokens.model import TokenModel
from wmdistill.models.tokens.vocabulary import TOKEN_STEPS, distances, token_paths
from wmdistill.nn.graph import Street
from wmdistill.scene import geometry
from wmdistill.scene.agents import Agents, Array
from wmdistill.scene.pool import Pool
from wmdistill.scene.scene import STEPS
from wmdistill.sim import observation
from wmdistill.sim.neighbourhoods import neighbourhood

_PAST = 2  # tokens


class Clip(NamedTuple):
    """N agents' log at every fifth step. Who and what is in it depends on the present alone."""

    street: Street
    history: Agents  # [3, N], ending with the present
    future: Agents  # [F, N]
    signals: Array  # [1 + F, G], at the frames of a `Sequence`
    aims: Agents | None = None  # What the targets aim at, if that is not the `future`.

    @classmethod
    def of(
        cls,
        pool: Pool,
        scene: Array,
        step: Array,
        focus: Array,
        agents: int,
        tokens: int,
        pieces: int,
    ) -> Clip:
        """Around the agent `focus`."""
        now = pool.log.world(scene, step).agents
        chosen = neighbourhood(now, focus, agents)
        steps = step + TOKEN_STEPS * jnp.arange(-_PAST, tokens + 1)
        states = pool.log.state(scene, chosen, steps[:, None])
        logged = states.valid & now.valid[chosen] & ((steps >= 0) & (steps < STEPS))[:, None]
        states = observation.masked(states, logged)
        street = Street.around(pool.roads, scene, states.take(_PAST), tokens * TOKEN_TIME, pieces)
        signals = jax.vmap(pool.log.world, (None, 0))(scene, steps[1:-1]).signals
        future = states.take(slice(_PAST + 1, None))
        return cls(street, states.take(slice(_PAST + 1)), future, signals)

    def mirrored(self, sign: Array) -> Clip:
        history, future, aims = observation.mirror((self.history, self.future, self.aims), sign)
        return Clip(self.street.mirrored(sign), history, future, self.signals, aims)


class Sequence(NamedTuple):
    """Its frames begin half a second before the present. All but that first one have a target."""

    frames: Agents  # [1 + F, N]
    targets: Array  # [F, N]: the token that ends nearest to the next logged pose
    known: Array  # [F, N]
    reached: Agents  # [F, N], by the tokens that were executed

    def scores(self, logits: Array) -> dict[str, tuple[Array, Array]]:
        """Of the logits at all its frames. Each is a total and a count."""
        losses = optax.losses.softmax_cross_entropy_with_integer_labels(logits[1:], self.targets)
        own = jnp.take_along_axis(logits[1:], self.targets[..., None], axis=-1)[..., 0]
        hits = own >= logits[1:].max(axis=-1)
        return {"loss": self._total(losses), "accuracy": self._total(hits)}

    def distance_from(self, clip: Clip) -> tuple[Array, Array]:
        reached, goal = self.reached, clip.future
        return self._total(geometry.norm(reached.x - goal.x, reached.y - goal.y), goal.valid)

    def _total(self, values: Array, counted: Array | None = None) -> tuple[Array, Array]:
        weights = (self.known if counted is None else counted).astype(jnp.float32)
        return (values * weights).sum(), weights.sum()


def logged_sequence(vocabulary: Array, clip: Clip) -> Sequence:
    """Rolling matching: each token is chosen from where the last one ended, so errors do not grow.

    After a gap or a flipped heading, an agent starts again from its log.
    """

    def advance(_: None, frame: Agents, goal: Agents, misses: Array, at: Array) -> Any:
        matched = _after(vocabulary, frame, _nearest(misses))._replace(z=goal.z)
        return None, matched.where(_known(frame, goal), goal)

    return _unroll(vocabulary, clip, advance, None)


def driven_sequence(
    model: TokenModel, clip: Clip, choose: Callable[[Array, Array, Array], Array]
) -> Sequence:
    """The model drives. `choose` gets its logits, each token's miss of the log, and the step."""
    reading = model.read(clip.street)

    def advance(memory: Any, frame: Agents, goal: Agents, misses: Array, at: Array) -> Any:
        logits, memory = model.step(reading, memory, frame, clip.signals[1 + at])
        misses = jnp.where(_known(frame, goal)[:, None], misses, 0)
        reached = _after(model.vocabulary, frame, choose(logits, misses, at))
        return memory, reached._replace(z=jnp.where(goal.valid, goal.z, frame.z))

    memory = model.recall(reading, history_frames(clip.history).take(0), clip.signals[0])
    return _unroll(model.vocabulary, clip, advance, memory)


def closest_among_top(count: int, logits: Array, misses: Array, at: Array) -> Array:
    """CAT-K. Where the log is silent all misses are equal, and the likeliest token is taken."""
    _, tokens = jax.lax.top_k(logits, min(count, logits.shape[-1]))
    closest = jnp.take_along_axis(misses, tokens, axis=-1).argmin(axis=-1)
    return jnp.take_along_axis(tokens, closest[:, None], axis=-1)[:, 0]


def _nearest(misses: Array) -> Array:
    return jax.lax.top_k(-misses, 1)[1][..., 0]  # On a CPU, several times as fast as argmin.


def _known(frame: Agents, goal: Agents) -> Array:
    return frame.valid & goal.valid & (geometry.vector_to_local(frame, goal.cos, goal.sin)[0] > 0)


def _after(vocabulary: Array, frame: Agents, tokens: Array) -> Agents:
    return token_paths(vocabulary, frame, tokens).take(-1)


def _unroll(vocabulary: Array, clip: Clip, advance: Callable[..., Any], memory: Any) -> Sequence:
    def one_token(carry: Any, at: Array) -> tuple[Any, Any]:
        frame, memory = carry
        goal = clip.future.take(at)
        misses = distances(vocabulary, frame, goal)
        memory, reached = advance(memory, frame, goal, misses, at)
        reached = next_frame(frame, reached)
        if clip.aims is not None:
            misses = distances(vocabulary, frame, clip.aims.take(at))
        return (reached, memory), (_nearest(misses), _known(frame, goal), reached)

    past, tokens = history_frames(clip.history), jnp.arange(len(clip.future.x))
    _, (targets, known, reached) = jax.lax.scan(one_token, (past.take(-1), memory), tokens)
    frames = jax.tree.map(lambda old, new: jnp.concatenate([old, new[:-1]]), past, reached)
    return Sequence(frames, targets, known, reached)
