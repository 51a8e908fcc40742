"""A token model's own figures: next-token loss and accuracy, and the error of its rollouts."""

from typing import Any

import jax
import jax.numpy as jnp

from wmdistill.evaluation.clips import AGENTS, PIECES, ROLLOUTS
from wmdistill.models.tokens.model import TokenModel
from wmdistill.models.tokens.sequences import Clip, driven_sequence, logged_sequence
from wmdistill.models.tokens.vocabulary import TOKEN_STEPS
from wmdistill.scene.agents import Array
from wmdistill.scene.pool import Pool
from wmdistill.scene.scene import HORIZON, PRESENT
from wmdistill.sim.neighbourhoods import liveliest


def scored_clip(pool: Pool, scene: Array) -> Clip:
    step = jnp.array(PRESENT)
    focus = liveliest(pool.log.world(scene, step).agents)
    return Clip.of(pool, scene, step, focus, AGENTS, HORIZON // TOKEN_STEPS, PIECES)


def token_figures(model: TokenModel, pool: Pool, scene: Array, key: Array) -> Any:
    clip = scored_clip(pool, scene)

    def error(own: Array) -> tuple[Array, Array]:
        def draw(logits: Array, misses: Array, at: Array) -> Array:
            return model.draw(logits, jnp.arange(len(logits)), jax.random.fold_in(own, at))

        return driven_sequence(model, clip, draw).distance_from(clip)

    sequence = logged_sequence(model.vocabulary, clip)
    scores = sequence.scores(model.whole(clip.street, sequence.frames, clip.signals)[0])
    return scores | {
        "ade": jax.tree.map(jnp.mean, jax.vmap(error)(jax.random.split(key, ROLLOUTS)))
    }
