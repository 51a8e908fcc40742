"""The scene encoder that the student and the world model share in form, though not in weights."""

import dataclasses

import chex
import flax.linen as nn
import jax.numpy as jnp

from wmdistill.nn import features
from wmdistill.nn.attention import RelativeAttention
from wmdistill.scene.agents import Array
from wmdistill.sim.observation import Observation


@dataclasses.dataclass(frozen=True)
class NetworkConfig:
    width: int = 256
    blocks: int = 2
    expansion: int = 1
    agent_width: int = 64
    map_width: int = 32
    heads: int = 4
    hypotheses: int = 5


class SceneEncoder(nn.Module):
    """One observation and one goal, to one vector."""

    config: NetworkConfig

    @nn.compact
    def __call__(self, observation: Observation, goal: Array) -> Array:
        config, ego = self.config, observation.ego
        chex.assert_rank([ego.x, observation.agents.x, observation.pieces.x, goal], [0, 1, 1, 1])
        own = [features.ego_features(ego), features.signal_features(ego, observation.signals), goal]
        state = nn.Dense(config.width, name="own")(jnp.concatenate(own))
        query = nn.relu(state)
        agents = RelativeAttention(config.agent_width, config.heads, name="agents")(
            query,
            features.agent_features(ego, observation.agents, observation.route),
            observation.agents.valid,
        )
        road = RelativeAttention(config.map_width, config.heads, name="map")(
            query, features.piece_features(ego, observation.pieces), observation.pieces.valid
        )
        state += nn.Dense(config.width, name="context")(jnp.concatenate([agents, road]))
        for _ in range(config.blocks):
            hidden = nn.relu(nn.Dense(config.width * config.expansion)(state))
            state += nn.Dense(config.width, kernel_init=_SMALL)(hidden)
        return state


_SMALL = nn.initializers.variance_scaling(0.1, "fan_in", "normal")
