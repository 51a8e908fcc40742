"""PAIR: a training-only branch that predicts latents of an agent's future interaction.

L = 2 − 2·cos(predictor(hidden state), stopgrad(encoder(what happens 1, 3 and 6 tokens on))).
Nothing trains the encoder, so it stays a random projection, which cannot collapse.
"""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from wmdistill.models.tokens.sequences import Sequence
from wmdistill.nn import features, graph
from wmdistill.scene.agents import Agents, Array
from wmdistill.sim.observation import SIGHT, blank_observation
from wmdistill.training.objective import Metrics

HORIZONS = np.array([1, 3, 6])  # tokens
_NEIGHBOURS = 2


@dataclasses.dataclass(frozen=True)
class PairConfig:
    weight: float = 0.0  # λ. With 0 there is no branch.
    shuffled: bool = False  # The control: each state gets the target of another in its clip.


class _Mlp(nn.Module):
    hidden: int
    width: int

    @nn.compact
    def __call__(self, inputs: Array) -> Array:
        return nn.Dense(self.width)(nn.relu(nn.LayerNorm()(nn.Dense(self.hidden)(inputs))))


def _interaction(frames: Agents) -> Array:
    """[T, N, F]: each agent's own motion, and how its most pressing neighbours lie and move."""
    edges = graph.agent_to_agent(frames, _NEIGHBOURS, SIGHT)
    others = (edges.features * edges.valid[..., None]).reshape(*frames.x.shape, -1)
    return jnp.concatenate([features.ego_features(frames), others], axis=-1)


def _with_horizon(states: Array) -> Array:
    """From [H or 1, ..., D] to [H, ..., D + H]."""
    count = len(HORIZONS)
    states = jnp.broadcast_to(states, (count, *states.shape[1:]))
    which = jnp.eye(count).reshape(count, *[1] * (states.ndim - 2), count)
    return jnp.concatenate([states, jnp.broadcast_to(which, (*states.shape[:-1], count))], axis=-1)


def initial_branch(width: int, key: Array) -> Any:
    keys, blank = jax.random.split(key), jax.tree.map(jnp.asarray, blank_observation().agents)
    return {
        "predictor": _Mlp(2 * width, width).init(keys[0], _with_horizon(jnp.zeros((1, width)))),
        "encoder": _Mlp(width, width).init(keys[1], _interaction(blank.take(None))),
    }


def pair_loss(
    config: PairConfig, branch: Any, hidden: Array, sequence: Sequence, key: Array
) -> tuple[Array, Metrics]:
    """For hidden states [F, N, D]: the sum over them of the mean over the horizons."""
    tokens, _, width = hidden.shape
    later = np.arange(tokens) + HORIZONS[:, None] - 1  # Among the poses that were reached.
    inside, later = later < tokens, np.minimum(later, tokens - 1)
    known = sequence.known & sequence.known[later] & inside[..., None]
    latents = _Mlp(width, width).apply(branch["encoder"], _interaction(sequence.reached))
    targets = jax.lax.stop_gradient(_centred(jnp.asarray(latents)[later], known))
    if config.shuffled:
        targets = jax.vmap(_shuffled)(targets, known, jax.random.split(key, len(HORIZONS)))
    states = _with_horizon(jax.nn.standardize(hidden)[None])
    predicted: Any = _Mlp(2 * width, width).apply(branch["predictor"], states)
    cosines = optax.losses.cosine_similarity(predicted, targets, epsilon=1e-6) * known
    count = known.sum(dtype=jnp.float32)
    return 2 * (count - cosines.sum()) / len(HORIZONS), {
        "pair/cosine": (cosines.sum(), count),
        "pair/target_variance": (((targets**2).mean(axis=-1) * known).sum(), count),
    }


def _centred(targets: Array, known: Array) -> Array:
    """Or one constant guess would have a high cosine with them all."""
    weights = known[..., None] / jnp.maximum(known.sum(), 1)
    return targets - (targets * weights).sum(axis=(0, 1, 2))


def _shuffled(targets: Array, known: Array, key: Array) -> Array:
    """The known ones change places among themselves."""
    flat, unknown = targets.reshape(known.size, -1), ~known.ravel()
    drawn = jnp.argsort(unknown + jax.random.uniform(key, unknown.shape))
    return flat.at[jnp.argsort(unknown)].set(flat[drawn]).reshape(targets.shape)
