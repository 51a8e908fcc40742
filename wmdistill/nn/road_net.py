"""What the networks over a scene's graph share: their sizes, their layers and the map's encoder."""

import dataclasses
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from wmdistill.nn import graph
from wmdistill.nn.attention import FourierEmbedding, GatedAttention, Links
from wmdistill.nn.graph import Edges, Street
from wmdistill.scene.agents import Agents, Array
from wmdistill.scene.map_layers import PieceKind
from wmdistill.scene.scene import SignalState
from wmdistill.settings import bounded


@dataclasses.dataclass(frozen=True)
class GraphConfig:
    width: int = bounded(64, 1)
    heads: int = bounded(4, 1)
    head_width: int = bounded(8, 1)
    relation_width: int = bounded(32, 1)
    frequencies: int = 8
    road_layers: int = 2
    # Each kind of attention takes at most so many senders, within so many metres.
    road_neighbours: int = bounded(8, 3)
    road_radius: float = 10.0
    map_neighbours: int = bounded(24, 3)
    map_radius: float = 20.0
    agent_neighbours: int = bounded(8, 1)
    agent_radius: float = 60.0
    dropout: float = bounded(0.1, 0, 0.9)
    dtype: Literal["float32", "bfloat16"] = "float32"

    def layer(self) -> GatedAttention:
        widths = self.width, self.heads, self.head_width, self.relation_width
        return GatedAttention(*widths, self.dropout, self.dtype)

    def embedding(self, width: int) -> FourierEmbedding:
        return FourierEmbedding(width, self.frequencies, self.dtype)

    def links(self, edges: Edges) -> Links:
        """To be called inside a module, which then has a new embedding among its parameters."""
        relation = self.embedding(self.relation_width)(edges.scalars, edges.features)
        return Links(edges.sender, relation, edges.valid)

    def road_links(self, street: Street, signals: Array, agents: Agents) -> Links:
        """From RoadNet's tokens to agents [T, N], under signals [T, G]."""
        pieces = graph.piece_to_agent(street, agents, self.map_neighbours, self.map_radius)
        lights = graph.signal_to_agent(street, signals, agents)
        lights = lights._replace(sender=lights.sender + len(street.pieces.x))
        both = self.links(pieces), self.links(lights)
        joined: Links = jax.tree.map(lambda *two: jnp.concatenate(two, axis=2), *both)
        return joined


class RoadNet(nn.Module):
    config: GraphConfig

    @nn.compact
    def __call__(self, street: Street) -> Array:
        """The map's tokens, and after them one for each state of a signal."""
        config, pieces = self.config, street.pieces
        length = pieces.length[:, None]
        shape = jnp.concatenate([jax.nn.one_hot(pieces.kind, len(PieceKind)), length / 5], axis=-1)
        state = config.embedding(config.width)(length, shape).astype(jnp.float32)
        links = config.links(
            graph.piece_to_piece(street, config.road_neighbours, config.road_radius)
        )
        for _ in range(config.road_layers):
            layer = config.layer()
            state = layer(state, layer.offer(state), links)
        signals = self.param("signals", nn.initializers.normal(1), (len(SignalState), config.width))
        return jnp.concatenate([state, signals])
