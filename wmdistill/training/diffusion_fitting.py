"""VBD's objective: the denoiser's loss on the states that it rolls out to, and the predictor's."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct

from wmdistill.models.diffusion.controls import logged_controls, roll_out
from wmdistill.models.diffusion.model import DiffusionModel, Encoding
from wmdistill.models.diffusion.network import DiffusionNetworkConfig
from wmdistill.models.diffusion.sampler import noised, signal_shares
from wmdistill.models.diffusion.situation import Situation, logged_future, misses
from wmdistill.scene import geometry
from wmdistill.scene.agents import Agents, Array, type_of
from wmdistill.scene.scene import PRESENT
from wmdistill.settings import bounded
from wmdistill.sim.neighbourhoods import neighbourhood, random_focus
from wmdistill.sim.observation import mirror
from wmdistill.training.objective import Metrics
from wmdistill.training.samples import TrainingPool
from wmdistill.training.step import OptimiserConfig

_SCORE_WEIGHT = 0.05


@dataclasses.dataclass(frozen=True)
class DiffusionConfig:
    network: DiffusionNetworkConfig = DiffusionNetworkConfig()
    optimiser: OptimiserConfig = OptimiserConfig(6000, 32)
    anchor_scenes: int = bounded(1000, 1)
    # One example: so many agents around a random one, with so much map. The rest replay the log.
    agents: int = bounded(8, 1)
    pieces: int = bounded(512, 8)
    start_spread: int = bounded(0, 0, 60)  # It begins at the present, or up to so many steps later.
    mirrored: float = bounded(0.5, 0, 1)
    predicted_agents: int = bounded(8, 1)  # Of an example, the predictor learns from so many.
    predictor_weight: float = 1.0


class DiffusionExample(NamedTuple):
    situation: Situation
    logged: Agents  # [1 + 80, N]
    scene: Array


class DiffusionFitting(struct.PyTreeNode):
    config: DiffusionConfig = struct.field(pytree_node=False)

    @property
    def updates(self) -> int:
        return math.gcd(self.config.optimiser.steps, 10)

    def collect(
        self, params: Any, data: TrainingPool, key: Array
    ) -> tuple[DiffusionExample, Metrics]:
        keys = jax.random.split(key, self.updates)
        return jax.lax.map(functools.partial(self._example, data), keys), {}

    def _example(self, data: TrainingPool, key: Array) -> DiffusionExample:
        config, pool, keys = self.config, data.pool, jax.random.split(key, 4)
        scene = data.agent_steps.draw(keys[0])[0]
        step = PRESENT + jax.random.randint(keys[1], (), 0, config.start_spread + 1)
        now = pool.log.world(scene, step).agents
        chosen = neighbourhood(now, random_focus(now, keys[2]), config.agents)
        sign = jnp.where(jax.random.uniform(keys[3]) < config.mirrored, -1.0, 1.0)
        situation = Situation.in_log(pool, scene, step, chosen, config.pieces).mirrored(sign)
        logged = mirror(logged_future(pool, scene, step, chosen), sign)
        return DiffusionExample(situation, logged, scene)

    def loss(self, params: Any, example: DiffusionExample, key: Array) -> tuple[Array, Metrics]:
        network, (situation, logged, _) = self.config.network, example
        dropout_key, level_key, noise_key = jax.random.split(key, 3)
        model = DiffusionModel(params, network, dropout_key)
        encoding, future = model.encode(situation), logged.take(slice(1, None))
        clean, known = logged_controls(logged)
        share = jax.random.choice(level_key, signal_shares(network.schedule, network.levels)[1:])
        noisy = noised(clean, share, jax.random.normal(noise_key, clean.shape))
        path = roll_out(situation.start, model.denoise(encoding, noisy, share, known))
        denoiser = _state_loss(path, future)
        predictor = self._predictor_loss(model, encoding, future)
        # Not divided by the number of known states, so that each counts the same in any example.
        loss = denoiser.mean() + self.config.predictor_weight * predictor.mean()
        known_states = future.valid.sum(dtype=jnp.float32)
        return loss, {
            "loss": (denoiser.sum(), known_states),
            "predictor_loss": (predictor.mean(), jnp.ones(())),
            "distance_from_log": (misses(path, future).sum(), known_states),
        }

    def _predictor_loss(self, model: DiffusionModel, encoding: Encoding, future: Agents) -> Array:
        """The winner has the anchor nearest to the logged end; or, with no end, the least ADE."""
        taught = slice(self.config.predicted_agents)
        start, future = encoding.situation.start.take(taught), future.take((..., taught))
        modes, end = model.predict(encoding, taught), future.take(-1)
        ahead, left = jnp.moveaxis(model.anchors[type_of(start.kind)], -1, 0)
        x, y = geometry.to_local(start, end.x, end.y)
        by_anchor = geometry.norm(ahead - x[:, None], left - y[:, None])
        by_path = misses(modes.paths, future.take((..., None))).sum(axis=0)
        winner = jnp.where(end.valid[:, None], by_anchor, by_path).argmin(axis=1)
        path = roll_out(start, modes.controls[:, jnp.arange(len(winner)), winner])
        surprise = optax.losses.softmax_cross_entropy_with_integer_labels(modes.logits, winner)
        return _state_loss(path, future).mean(axis=0) + _SCORE_WEIGHT * surprise * future.valid[0]


def _state_loss(path: Agents, future: Agents) -> Array:
    """Smooth L1 along and across the logged pose, and the size of the error in heading."""
    error = geometry.pose_to_local(future, path)
    turn = jnp.arctan2(error.sin, jnp.where(future.valid, error.cos, 1))
    return (optax.huber_loss(error.x) + optax.huber_loss(error.y) + jnp.abs(turn)) * future.valid
