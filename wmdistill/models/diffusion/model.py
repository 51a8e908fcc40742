"""A diffusion model with its parameters: it encodes, denoises, samples and predicts."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from wmdistill.models.diffusion.controls import LEG_ACTIONS, LEGS, executed, roll_out
from wmdistill.models.diffusion.network import (
    Clues,
    DiffusionNetwork,
    DiffusionNetworkConfig,
    Road,
)
from wmdistill.models.diffusion.sampler import Guide
from wmdistill.models.diffusion.situation import Situation, grounded
from wmdistill.nn.graph import Street
from wmdistill.scene.agents import TYPES, Agents, Array
from wmdistill.scene.log import World
from wmdistill.sim.observation import blank_observation


class Encoding(NamedTuple):
    situation: Situation
    road: Road
    context: Array  # [N, width]


class Modes(NamedTuple):
    """The marginal predictor's, for P agents."""

    controls: Array  # [40, P, M, 2]
    paths: Agents  # [80, P, M]
    logits: Array  # [P, M]


class DiffusionModel(struct.PyTreeNode):
    """The anchors are among the parameters, though they are never trained."""

    params: Any = struct.field(repr=False)
    config: DiffusionNetworkConfig = struct.field(pytree_node=False)
    dropout: Array | None = None  # A key, in training.

    @property
    def anchors(self) -> Array:
        return self.params["anchors"]

    def read(self, street: Street) -> Road:
        road: Road = self._apply("read_map", 0, street)
        return road

    def encode(self, situation: Situation, road: Road | None = None) -> Encoding:
        road = road or self.read(situation.street)
        return Encoding(situation, road, self._apply("encode", 1, situation, road))

    def denoise(
        self, encoding: Encoding, noisy: Array, share: Array, known: Array | None = None
    ) -> Array:
        """The clean controls, from noisy ones [actions, N, 2] whose ᾱ is `share`.

        It drives a leg at a time, and looks around from where it has got to. So an agent knows all
        of its own noisy controls, and of the others only what they have done so far. No gradient
        passes through what it sees. `known` [actions, N] hides the controls that a log lacks.
        """
        (street, start, script), road, context = encoding
        known = jnp.ones(noisy.shape[:2], bool) if known is None else known
        by_leg = (noisy * known[..., None]).reshape(-1, LEG_ACTIONS, *noisy.shape[1:])
        means = jnp.pad(by_leg.mean(axis=1), ((0, LEGS), (0, 0), (0, 0)))
        legs = np.arange(len(by_leg))
        left = jnp.maximum(known.sum(axis=0) // LEG_ACTIONS - legs[:, None], 0)

        def leg(carry: Any, inputs: tuple[Array, World, Array, Array, Array]) -> tuple[Any, Array]:
            (agents, memory, lead), (number, world, now, coming, legs_left) = carry, inputs
            clues = Clues(share, now, coming, legs_left, lead)
            seen = street, road, context, memory, agents, world, clues
            wanted, memory = self._apply("leg", 3 + number, *seen)
            path = roll_out(agents, wanted)
            controls = executed(path)
            ahead = lead[0] + coming[0] - jnp.sqrt(share) * controls.mean(axis=0)
            lead = jnp.stack([ahead, lead[1] + ahead / 4]) * (legs_left > 0)[:, None]
            return (grounded(street, jax.lax.stop_gradient(path.take(-1))), memory, lead), controls

        carry = start, context, jnp.zeros((2, *means.shape[1:]))
        inputs = legs, script, by_leg, means[legs[:, None] + np.arange(LEGS)], left
        return jax.lax.scan(leg, carry, inputs)[1].reshape(noisy.shape)

    def sample(
        self, encoding: Encoding, noise: Array, key: Array, guide: Guide | None = None
    ) -> Array:
        """Controls of the shape of `noise`, which is where the reverse process begins."""
        denoise = functools.partial(self.denoise, encoding)
        return self.config.reverse_process()(denoise, noise, key, guide)

    def predict(self, encoding: Encoding, agents: Any) -> Modes:
        """For each of the `agents`, an index into the generated ones, regardless of the others."""
        (street, start, _), road, context = encoding
        start = start.take(agents)
        inputs = self.anchors, street, road.tokens, context[agents], start
        controls, logits = self._apply("predict", 2, *inputs)
        return Modes(controls, roll_out(start.take((..., None)), controls), logits)

    def _apply(self, method: str, call: Array, *inputs: Any) -> Any:
        rngs = None if self.dropout is None else {"dropout": jax.random.fold_in(self.dropout, call)}
        network = DiffusionNetwork(self.config)
        return network.apply({"params": self.params}, *inputs, method=method, rngs=rngs)


def first_noise(key: Array, agents: Array, legs: int = LEGS, first_leg: Array = 0) -> Array:
    """An agent's depends on its own number and the second, and not on who else is there."""

    def one(leg: Array, agent: Array) -> Array:
        own = jax.random.fold_in(jax.random.fold_in(key, agent), leg)
        return jax.random.normal(own, (LEG_ACTIONS, 2))

    noise = jax.vmap(jax.vmap(one, (None, 0), 1), (0, None))(first_leg + jnp.arange(legs), agents)
    return noise.reshape(-1, len(agents), 2)


def initial_params(config: DiffusionNetworkConfig, anchors: Array, key: Array) -> Any:
    blank = jax.tree.map(jnp.asarray, blank_observation())
    situation = Situation.unscripted(Street.blank(), blank.agents, blank.signals.state, 1)
    now, coming, lead = (jnp.zeros((n, len(blank.agents.x), 2)) for n in (LEG_ACTIONS, LEGS, 2))
    clues = Clues(jnp.zeros(()), now, coming, blank.agents.kind, lead)
    params = DiffusionNetwork(config).init(key, anchors, situation, clues)["params"]
    return {"anchors": anchors, **params}


@functools.cache
def blank_params(config: DiffusionNetworkConfig) -> Any:
    """The parameters' shapes and types."""
    anchors = jax.ShapeDtypeStruct((len(TYPES), config.modes, 2), np.float32)
    return jax.eval_shape(functools.partial(initial_params, config), anchors, jax.random.key(0))
