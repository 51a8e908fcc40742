"""Next-token training: on the log (behaviour cloning), or on the model's own drives (CAT-K)."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct

from wmdistill.models.tokens.model import TokenModel
from wmdistill.models.tokens.network import TokenNetworkConfig
from wmdistill.models.tokens.sequences import (
    Clip,
    Sequence,
    closest_among_top,
    driven_sequence,
    logged_sequence,
)
from wmdistill.models.tokens.vocabulary import TOKEN_STEPS
from wmdistill.nn.graph import Street
from wmdistill.scene.agents import Array
from wmdistill.scene.scene import HORIZON, PRESENT, STEPS
from wmdistill.settings import bounded
from wmdistill.sim.neighbourhoods import random_focus
from wmdistill.training.objective import TRAINING_ONLY, Metrics
from wmdistill.training.pair import PairConfig, pair_loss
from wmdistill.training.samples import TrainingPool
from wmdistill.training.step import OptimiserConfig
from wmdistill.training.token_recovery import nudged


@dataclasses.dataclass(frozen=True)
class ClipConfig:
    """One example: a neighbourhood of one scene, from a random moment on."""

    agents: int = bounded(12, 2)
    tokens: int = bounded(8, 1, HORIZON // TOKEN_STEPS)
    pieces: int = bounded(512, 8)
    mirrored: float = bounded(0.5, 0, 1)


@dataclasses.dataclass(frozen=True)
class TokenStageConfig:
    optimiser: OptimiserConfig = OptimiserConfig()
    clip: ClipConfig = ClipConfig()
    closest_among: int = 0  # CAT-K's K. With 0, the log drives.
    label_smoothing: float = bounded(0.0, 0, 1)
    nudged: float = bounded(0.0, 0, 1)  # The share of vehicles that are pushed off their log.
    pair: PairConfig = PairConfig()


class TokenExample(NamedTuple):
    street: Street
    signals: Array
    sequence: Sequence
    scene: Array


class TokenFitting(struct.PyTreeNode):
    network: TokenNetworkConfig = struct.field(pytree_node=False)
    config: TokenStageConfig = struct.field(pytree_node=False)

    @property
    def updates(self) -> int:
        """A round has its own working memory mapped, so long ones are faster. Drives go stale."""
        return math.gcd(self.config.optimiser.steps, 4 if self.config.closest_among else 10)

    def collect(self, params: Any, data: TrainingPool, key: Array) -> tuple[TokenExample, Metrics]:
        keys = jax.random.split(key, self.updates)
        return jax.lax.map(functools.partial(self._example, params, data), keys)

    def _example(self, params: Any, data: TrainingPool, key: Array) -> tuple[TokenExample, Metrics]:
        clip_key, nudge_key = jax.random.split(key)
        scene, clip = self._draw_clip(data, clip_key)
        if self.config.nudged:
            clip = nudged(clip, self.config.nudged, nudge_key)
        model, metrics = TokenModel(params, self.network), {}
        if count := self.config.closest_among:
            sequence = driven_sequence(model, clip, functools.partial(closest_among_top, count))
            metrics["rollout/distance_from_log"] = sequence.distance_from(clip)
        else:
            sequence = logged_sequence(model.vocabulary, clip)
        return TokenExample(clip.street, clip.signals, sequence, scene), metrics

    def _draw_clip(self, data: TrainingPool, key: Array) -> tuple[Array, Clip]:
        config, keys = self.config.clip, jax.random.split(key, 4)
        scene = data.agent_steps.draw(keys[0])[0]
        # Clips run past the log's end at times, or its last seconds would seldom be met.
        latest = STEPS - TOKEN_STEPS * config.tokens * 3 // 4
        step = jax.random.randint(keys[1], (), PRESENT - TOKEN_STEPS, latest)
        focus = random_focus(data.pool.log.world(scene, step).agents, keys[2])
        clip = Clip.of(data.pool, scene, step, focus, config.agents, config.tokens, config.pieces)
        sign = jnp.where(jax.random.uniform(keys[3]) < config.mirrored, -1.0, 1.0)
        return scene, clip.mirrored(sign)

    def loss(self, params: Any, example: TokenExample, key: Array) -> tuple[Array, Metrics]:
        """A pass over the whole sequence, so gradients reach past states, and never a pose."""
        dropout_key, pair_key = jax.random.split(key)
        sequence, model = example.sequence, TokenModel(params, self.network)
        logits, hidden = model.whole(example.street, sequence.frames, example.signals, dropout_key)
        metrics = sequence.scores(logits)
        loss = metrics["loss"][0]
        if smoothing := self.config.label_smoothing:
            even = optax.losses.softmax_cross_entropy(logits[1:], jnp.ones(()) / logits.shape[-1])
            loss += smoothing * ((even * sequence.known).sum() - loss)
        if self.config.pair.weight:
            total, watched = pair_loss(
                self.config.pair, params[TRAINING_ONLY], hidden[1:], sequence, pair_key
            )
            loss, metrics = loss + self.config.pair.weight * total, metrics | watched
        # Not divided by the number of known targets, so that each counts the same in any clip.
        return loss / sequence.known.size, metrics
