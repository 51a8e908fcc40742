"""VBD's networks: the scene's encoder, one leg of the denoiser, and the marginal predictor."""

import dataclasses
from typing import Any, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from wmdistill.models.diffusion.controls import ACTIONS, LEG_ACTIONS, LEGS, LIMIT
from wmdistill.models.diffusion.sampler import Sampler, Schedule
from wmdistill.models.diffusion.situation import Situation
from wmdistill.nn import features, graph
from wmdistill.nn.attention import Links
from wmdistill.nn.graph import Street
from wmdistill.nn.road_net import GraphConfig, RoadNet
from wmdistill.scene import geometry
from wmdistill.scene.agents import Agents, Array, type_of
from wmdistill.scene.gathering import take
from wmdistill.scene.log import World
from wmdistill.scene.scene import DT, HORIZON
from wmdistill.settings import bounded


@dataclasses.dataclass(frozen=True)
class DiffusionNetworkConfig(GraphConfig):
    encoder_layers: int = bounded(1, 1)
    denoiser_layers: int = bounded(2, 1)
    predictor_layers: int = bounded(1, 1)
    modes: int = bounded(64, 1)  # The predictor's, for each type of agent.
    schedule: Schedule = "log"
    levels: int = bounded(50, 1)
    sampler: Literal["ddim", "ddpm"] = "ddim"
    sampler_steps: int = bounded(5, 1)  # The levels that it visits.
    plan_seconds: int = bounded(LEGS, 1, LEGS)  # How far ahead traffic plans, each second.

    def reverse_process(self) -> Sampler:
        return Sampler.of(self.schedule, self.levels, self.sampler_steps, self.sampler == "ddpm")


class Clues(NamedTuple):
    """What the noisy controls say about one leg of N agents."""

    share: Array  # ᾱ
    now: Array  # [LEG_ACTIONS, N, 2]
    coming: Array  # [LEGS, N, 2]: the mean of this leg's and of each later one's; then zeros
    legs_left: Array  # [N]
    lead: Array  # [2, N, 2]: how far they ran ahead of the denoised ones, summed once and twice


class Surroundings(nn.Module):
    """Agents [N] attend, wherever they are, to the map and then to each other."""

    config: DiffusionNetworkConfig
    layers: int

    def setup(self) -> None:
        self.links = _Links(self.config)
        self.map, self.agents = ([self.config.layer() for _ in range(self.layers)] for _ in "ma")
        self.scripted = self.param("scripted", nn.initializers.normal(1), (1, self.config.width))

    def read_map(self, tokens: Array) -> list[Array]:
        return [layer.offer(tokens) for layer in self.map]

    def __call__(
        self, state: Array, street: Street, road: list[Array], agents: Agents, script: World
    ) -> Array:
        pieces, others = self.links(street, agents, script)
        for of_map, offers, of_agents in zip(self.map, road, self.agents, strict=True):
            state = of_map(state, offers, pieces)
            state = of_agents(state, of_agents.offer(jnp.vstack([state, self.scripted])), others)
        return state


class _Links(nn.Module):
    config: DiffusionNetworkConfig

    @nn.compact
    def __call__(self, street: Street, agents: Agents, script: World) -> Any:
        config, count = self.config, len(agents.x)
        pieces = config.road_links(street, script.signals[None], agents.take(None))
        everyone = jax.tree.map(lambda *two: jnp.concatenate(two)[None], agents, script.agents)
        others = graph.agent_to_agent(everyone, config.agent_neighbours, config.agent_radius, count)
        # Scripted agents have no state of their own, and share one.
        others = others._replace(sender=jnp.minimum(others.sender, count))
        return take((pieces, config.links(others)), 0)


class _OwnMotion(nn.Module):
    config: DiffusionNetworkConfig

    @nn.compact
    def __call__(self, agents: Agents) -> Array:
        scalars = features.stack(agents.speed, agents.acceleration, agents.yaw_rate)
        embed = self.config.embedding(self.config.width)
        return embed(scalars, features.ego_features(agents)).astype(jnp.float32)


class _LegInput(nn.Module):
    config: DiffusionNetworkConfig

    @nn.compact
    def __call__(self, context: Array, memory: Array, agents: Agents, clues: Clues) -> Array:
        width, share, count = self.config.width, clues.share, len(agents.x)
        # Rolled out, noisy controls are changes of speed and heading. Scaled so, noise stays at 1.
        spans = np.sqrt(np.arange(1, LEGS + 1, dtype=np.float32) / LEG_ACTIONS)[:, None, None]
        rolled = jnp.cumsum(clues.coming, axis=0) / spans
        noisy = jnp.concatenate([clues.now / 2, clues.coming, rolled / 2, clues.lead / 2])
        noisy = noisy.swapaxes(0, 1).reshape(count, -1) * share**0.25
        level = features.stack(share**0.25, share**0.5, share, jnp.sqrt(1 - share))
        gain, shift = jnp.split(nn.Dense(2 * width)(nn.relu(nn.Dense(width)(3 * level - 1))), 2)
        known = [noisy, jax.nn.one_hot(clues.legs_left, LEGS + 1)]
        hint = nn.Dense(width)(jnp.concatenate(known, axis=-1)) * (1 + gain) + shift
        before = jnp.concatenate([nn.LayerNorm()(context), nn.LayerNorm()(memory)], axis=-1)
        return _OwnMotion(self.config)(agents) + hint + 0.5 * nn.Dense(width)(before)


class _Head(nn.Module):
    width: int
    outputs: int

    @nn.compact
    def __call__(self, state: Array) -> Array:
        inner = nn.relu(nn.Dense(2 * self.width)(state))
        return nn.Dense(self.outputs, kernel_init=nn.initializers.zeros)(inner) / 4


def _as_controls(outputs: Array) -> Array:
    """From [..., 2 × actions]."""
    controls = jnp.moveaxis(outputs.reshape(*outputs.shape[:-1], -1, 2), -2, 0)
    return LIMIT * jnp.tanh(controls / LIMIT)


class Predictor(nn.Module):
    """Each mode's query looks at the map from its anchor, where an arc would take the agent."""

    config: DiffusionNetworkConfig

    @nn.compact
    def __call__(
        self, anchors: Array, street: Street, tokens: Array, context: Array, agents: Agents
    ) -> tuple[Array, Array]:
        config, start = self.config, agents.take((..., None))
        ahead, left = jnp.moveaxis(anchors[type_of(agents.kind)], -1, 0)
        turn = 2 * jnp.arctan2(left, jnp.abs(ahead) + 2)
        surge = (geometry.norm(ahead, left) / (HORIZON * DT) - start.speed) / 4
        plain = features.stack(ahead / 40, left / 20, turn, surge, features.squash(surge, 0.3))
        state = context[:, None] + config.embedding(config.width)(plain[..., :3], plain)
        ends = geometry.moved(start, ahead, left, turn)._replace(vx=0.0, vy=0.0)
        ends = Agents(*(jnp.broadcast_to(field, ahead.shape) for field in ends))
        count = max(config.map_neighbours // 2, 3)
        links: Links = config.links(graph.piece_to_agent(street, ends, count, config.map_radius))
        for _ in range(config.predictor_layers):
            layer = config.layer()
            state = layer(state, layer.offer(tokens), links)
        outputs = _Head(config.width, 1 + 2 * ACTIONS)(state)
        return _as_controls(outputs[..., 1:]), 4 * outputs[..., 0]


class Road(NamedTuple):
    """What the network has made of a street. It holds for a whole rollout."""

    tokens: Array
    for_encoder: list[Array]
    for_denoiser: list[Array]


class DiffusionNetwork(nn.Module):
    config: DiffusionNetworkConfig

    def setup(self) -> None:
        config = self.config
        self.road_net, self.own_motion = RoadNet(config), _OwnMotion(config)
        self.encoder = Surroundings(config, config.encoder_layers)
        self.leg_input, self.head = _LegInput(config), _Head(config.width, 2 * LEG_ACTIONS)
        self.denoiser = Surroundings(config, config.denoiser_layers)
        self.predictor = Predictor(config)

    def read_map(self, street: Street) -> Road:
        tokens = self.road_net(street)
        return Road(tokens, self.encoder.read_map(tokens), self.denoiser.read_map(tokens))

    def encode(self, situation: Situation, road: Road) -> Array:
        """The present alone."""
        street, start, script = situation
        now = take(script, 0)
        return self.encoder(self.own_motion(start), street, road.for_encoder, start, now)

    def leg(
        self,
        street: Street,
        road: Road,
        context: Array,
        memory: Array,
        agents: Agents,
        script: World,
        clues: Clues,
    ) -> tuple[Array, Array]:
        """The next second's controls for agents that have come this far, and their new memory."""
        state = self.leg_input(context, memory, agents, clues)
        state = self.denoiser(state, street, road.for_denoiser, agents, script)
        return _as_controls(self.head(state)), state

    def predict(self, *inputs: Any) -> tuple[Array, Array]:
        return self.predictor(*inputs)

    def __call__(self, anchors: Array, situation: Situation, clues: Clues) -> None:
        """Meets every parameter once."""
        street, start, script = situation
        road = self.read_map(street)
        context, now = self.encode(situation, road), take(script, 0)
        self.leg(street, road, context, context, start, now, clues)
        self.predict(anchors, street, road.tokens, context, start)
