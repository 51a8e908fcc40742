"""The scene encoder that the student and the world model share in form, though not in weights."""

import dataclasses
import functools
from typing import Any, Literal

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp

from wmdistill.nn import features
from wmdistill.nn.attention import RelativeAttention
from wmdistill.nn.mhp import Likelihood
from wmdistill.scene.agents import Array
from wmdistill.settings import bounded
from wmdistill.sim.observation import Observation

OWN_NETWORKS: dict[str, Any] = {}  # By the names that exports know them by.


@dataclasses.dataclass(frozen=True)
class NetworkConfig:
    width: int = bounded(256, 1)
    blocks: int = 2
    expansion: int = bounded(1, 1)  # Of the width, inside a block.
    agent_width: int = bounded(64, 1)
    map_width: int = bounded(32, 1)
    heads: int = bounded(4, 1)
    hypotheses: int = bounded(5, 1)
    likelihood: Likelihood = "laplace"
    bottleneck_bits: float = 0.0  # What the encoding may carry in training; 0 for no limit.
    # Of the encoder's products. Weights, inputs, sums, the head and the loss stay in float32.
    dtype: Literal["float32", "bfloat16"] = "float32"
    remat: bool = False  # Training keeps only each block's input, and computes the rest again.

    def __init_subclass__(cls) -> None:
        OWN_NETWORKS[cls.__name__] = cls

    def encoder(self) -> nn.Module:
        """From one observation and its goal's features, to a vector. A subclass has its own."""
        return SceneEncoder(self, name="encoder")


class SceneEncoder(nn.Module):
    """One observation and one goal, to one vector."""

    config: NetworkConfig

    @nn.compact
    def __call__(self, observation: Observation, goal: Array) -> Array:
        config, ego = self.config, observation.ego
        chex.assert_rank([ego.x, observation.agents.x, observation.pieces.x, goal], [0, 1, 1, 1])
        signals = features.signal_features(ego, observation.signals).ravel()
        own = [features.ego_features(ego), signals, goal]
        dense = functools.partial(nn.Dense, dtype=config.dtype)
        remat: Any = nn.remat if config.remat else lambda part: part
        attention = functools.partial(
            remat(RelativeAttention), heads=config.heads, dtype=config.dtype
        )
        state = dense(config.width, name="own")(jnp.concatenate(own)).astype(jnp.float32)
        query = nn.relu(state)
        agents = attention(config.agent_width, name="agents")(
            query,
            features.agent_features(ego, observation.agents, observation.route),
            observation.agents.valid,
        )
        road = attention(config.map_width, name="map")(
            query, features.piece_features(ego, observation.pieces), observation.pieces.valid
        )
        state += dense(config.width, name="context")(jnp.concatenate([agents, road]))
        if config.bottleneck_bits:
            state = self._bottleneck(state)

        def block(_: nn.Module, state: Array, number: int) -> Array:
            hidden = dense(config.width * config.expansion, name=f"Dense_{2 * number}")(state)
            narrow = dense(config.width, kernel_init=_SMALL, name=f"Dense_{2 * number + 1}")
            return state + narrow(nn.relu(hidden))

        for number in range(config.blocks):
            state = remat(functools.partial(block, number=number))(self, state)
        return state

    def _bottleneck(self, state: Array) -> Array:
        """n features of unit power carry B bits under white noise of variance 1/(2^(2B/n) - 1)."""
        state = jax.nn.standardize(state)
        if not self.has_rng("noise"):
            return state
        variance = 1 / (jnp.exp2(2 * self.config.bottleneck_bits / len(state)) - 1)
        return state + variance**0.5 * jax.random.normal(self.make_rng("noise"), state.shape)


_SMALL = nn.initializers.variance_scaling(0.1, "fan_in", "normal")
