"""SMART's network: RoadNet over the map, MotionNet over frames, and a head over the vocabulary."""

import dataclasses
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from wmdistill.models.tokens.frames import TOKEN_TIME
from wmdistill.models.tokens.vocabulary import of_type
from wmdistill.nn import features, graph
from wmdistill.nn.attention import Links
from wmdistill.nn.graph import Street
from wmdistill.nn.road_net import GraphConfig, RoadNet
from wmdistill.scene import geometry
from wmdistill.scene.agents import Agents, Array
from wmdistill.settings import bounded


@dataclasses.dataclass(frozen=True)
class TokenNetworkConfig(GraphConfig):
    """The defaults are the nano size."""

    tokens: int = bounded(2048, 2)  # For each type of agent.
    motion_layers: int = bounded(4, 1)
    look_back: int = bounded(4, 1)  # tokens
    # Adds to the logits a bump around a predicted pose, so that like tokens share their lessons.
    geometric_head: bool = True
    top_k: int = bounded(48, 1)  # A rollout draws among so many of the likeliest tokens,
    temperature: float = bounded(1.0, 0.01)  # at this temperature.


NANO = TokenNetworkConfig()
TINY = TokenNetworkConfig(
    width=128,
    heads=8,
    head_width=16,
    relation_width=128,
    frequencies=64,
    road_layers=3,
    motion_layers=6,
    look_back=6,
    road_neighbours=16,
    map_neighbours=48,
    map_radius=30.0,
    agent_neighbours=24,
    geometric_head=False,
)


class Memory(NamedTuple):
    """All that later frames need of the last `look_back`."""

    frames: Agents  # [look_back, N]
    offers: Array  # [layers, 2, look_back, N, heads × d]

    @classmethod
    def empty(cls, config: TokenNetworkConfig, like: Agents) -> Memory:
        shape = config.look_back, like.x.shape[-1]
        inner = config.heads * config.head_width
        return cls(
            jax.tree.map(lambda field: jnp.zeros(shape, field.dtype), like),
            jnp.zeros((config.motion_layers, 2, *shape, inner), config.dtype),
        )


class Embedding(nn.Module):
    """The frames' own states, and their relations to their past, the map and each other."""

    config: TokenNetworkConfig

    @nn.compact
    def __call__(
        self, street: Street, frames: Agents, signals: Array, past: Agents
    ) -> tuple[Array, list[Links]]:
        config, embed = self.config, self.config.links
        ahead, left = geometry.vector_to_local(frames, frames.vx, frames.vy)
        plain = [features.ego_features(frames), features.stack(features.squash(left, 0.3))]
        state = config.embedding(config.width)(
            features.stack(ahead, left, frames.yaw_rate), jnp.concatenate(plain, axis=-1)
        )
        earlier = graph.past_to_agent(past, config.look_back)
        if self.has_rng("dropout"):
            lost = jax.random.uniform(self.make_rng("dropout"), (past.x.size,)) < config.dropout
            earlier = earlier._replace(valid=earlier.valid & ~lost[earlier.sender])
        road = config.road_links(street, signals, frames)
        others = graph.agent_to_agent(frames, config.agent_neighbours, config.agent_radius)
        return state.astype(jnp.float32), [embed(earlier), road, embed(others)]


class MotionNet(nn.Module):
    config: TokenNetworkConfig

    def setup(self) -> None:
        self.temporal, self.map, self.agents = (
            [self.config.layer() for _ in range(self.config.motion_layers)] for _ in range(3)
        )

    def read_map(self, tokens: Array) -> list[Array]:
        return [layer.offer(tokens) for layer in self.map]

    def __call__(
        self, state: Array, links: list[Links], road: list[Array], remembered: Array
    ) -> tuple[Array, Array]:
        kept = []
        for number, (temporal, of_map, agents) in enumerate(
            zip(self.temporal, self.map, self.agents, strict=True)
        ):
            kept.append(jnp.concatenate([remembered[number], temporal.offer(state)], axis=1))
            state = temporal(state, kept[-1], links[0])
            state = of_map(state, road[number], links[1])
            state = agents(state, agents.offer(state), links[2])
        return state, jnp.stack(kept)


class Head(nn.Module):
    config: TokenNetworkConfig

    @nn.compact
    def __call__(self, vocabulary: Array, hidden: Array, frames: Agents) -> Array:
        config, zeros = self.config, nn.initializers.zeros
        inner = nn.relu(nn.LayerNorm()(nn.Dense(config.width)(hidden)))
        logits = nn.Dense(config.tokens, kernel_init=zeros)(inner)
        if not config.geometric_head:
            return logits
        outputs = nn.Dense(9, kernel_init=zeros)(inner)
        surge, swerve, slip, *log_scales, skew, tail, rest = jnp.split(outputs, 9, axis=-1)
        x, y, turn = (
            of_type(field, frames.kind) for field in vocabulary[:, :, -1].transpose(2, 0, 1)
        )
        speed, yaw_rate = frames.speed[..., None], frames.yaw_rate[..., None]
        unit = 1 / (jnp.abs(speed) + 4)
        along = x - TOKEN_TIME * speed - 0.2 * surge
        around = turn - TOKEN_TIME * yaw_rate - 0.2 * unit * swerve
        # On an arc, the turn decides how far to the side a token ends.
        across = y - turn * (x / 2 + 1 + skew) - 0.05 * slip
        misses = along / 0.2, around / (0.3 * unit), across / 0.1
        spread = 1.0
        for miss, log_scale in zip(misses, log_scales, strict=True):
            spread *= 1 + (miss * jnp.exp(-3 * jnp.tanh(log_scale / 3))) ** 2
        standing = jnp.arange(config.tokens) == 0
        return logits - (1 + nn.softplus(1 + tail)) * jnp.log(spread) + 3 * rest * standing


class TokenNetwork(nn.Module):
    config: TokenNetworkConfig

    def setup(self) -> None:
        self.road_net, self.embedding = RoadNet(self.config), Embedding(self.config)
        self.motion_net, self.head = MotionNet(self.config), Head(self.config)

    def read_map(self, street: Street) -> list[Array]:
        return self.motion_net.read_map(self.road_net(street))

    def decode(
        self, street: Street, road: list[Array], frames: Agents, signals: Array, memory: Memory
    ) -> tuple[Array, Memory]:
        """Hidden states for frames [T, N]: the same whether they come at once or one by one."""
        past = jax.tree.map(lambda *two: jnp.concatenate(two), memory.frames, frames)
        state, links = self.embedding(street, frames, signals, past)
        hidden, offers = self.motion_net(state, links, road, memory.offers)
        latest = slice(-self.config.look_back, None)
        return hidden, Memory(past.take(latest), offers[:, :, latest])

    def logits(self, vocabulary: Array, hidden: Array, frames: Agents) -> Array:
        return self.head(vocabulary, hidden, frames)

    def __call__(
        self, vocabulary: Array, street: Street, frames: Agents, signals: Array
    ) -> tuple[Array, Array]:
        """The logits of each frame's next token, and the hidden states."""
        memory = Memory.empty(self.config, frames)
        hidden, _ = self.decode(street, self.read_map(street), frames, signals, memory)
        return self.logits(vocabulary, hidden, frames), hidden
