"""A token model with its parameters: a whole pass, or one token at a time from cached state."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from wmdistill.models.tokens.network import Memory, TokenNetwork, TokenNetworkConfig
from wmdistill.models.tokens.vocabulary import TOKEN_STEPS
from wmdistill.nn.graph import Street
from wmdistill.scene.agents import TYPES, Agents, Array
from wmdistill.sim.observation import blank_observation


class Reading(NamedTuple):
    """A street, and what the network has made of it. It holds for a whole rollout."""

    street: Street
    road: list[Array]


class TokenModel(struct.PyTreeNode):
    """The vocabulary is among the parameters, though it is never trained."""

    params: Any = struct.field(repr=False)
    config: TokenNetworkConfig = struct.field(pytree_node=False)

    @property
    def vocabulary(self) -> Array:
        return self.params["vocabulary"]

    def whole(
        self, street: Street, frames: Agents, signals: Array, dropout: Array | None = None
    ) -> tuple[Array, Array]:
        """Logits and hidden states, for frames [T, N] and signals [T, G]. `dropout` is a key."""
        rngs = None if dropout is None else {"dropout": dropout}
        both: tuple[Array, Array] = self._apply(self.vocabulary, street, frames, signals, rngs=rngs)
        return both

    def read(self, street: Street) -> Reading:
        return Reading(street, self._apply(street, method="read_map"))

    def step(
        self, reading: Reading, memory: Memory, frame: Agents, signals: Array
    ) -> tuple[Array, Memory]:
        """The logits for one more frame [N]."""
        inputs = *reading, frame.take(None), signals[None], memory
        hidden, memory = self._apply(*inputs, method="decode")
        return self._apply(self.vocabulary, hidden[0], frame, method="logits"), memory

    def recall(self, reading: Reading, frame: Agents, signals: Array) -> Memory:
        """The memory of a first frame."""
        return self.step(reading, Memory.empty(self.config, frame), frame, signals)[1]

    def draw(self, logits: Array, agents: Array, key: Array) -> Array:
        """Each agent's draw depends on its own number, and not on who else is there."""
        best, tokens = jax.lax.top_k(logits, min(self.config.top_k, self.config.tokens))
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, agents)
        drawn = jax.vmap(jax.random.categorical)(keys, best / self.config.temperature)
        return jnp.take_along_axis(tokens, drawn[:, None], axis=1)[:, 0]

    def _apply(self, *inputs: Any, **options: Any) -> Any:
        return TokenNetwork(self.config).apply({"params": self.params}, *inputs, **options)


def initial_params(config: TokenNetworkConfig, vocabulary: Array, key: Array) -> Any:
    blank = jax.tree.map(jnp.asarray, blank_observation())
    inputs = vocabulary, Street.blank(), blank.agents.take(None), blank.signals.state[None]
    return {"vocabulary": vocabulary, **TokenNetwork(config).init(key, *inputs)["params"]}


@functools.cache
def blank_params(config: TokenNetworkConfig) -> Any:
    """The parameters' shapes and types."""
    vocabulary = jax.ShapeDtypeStruct((len(TYPES), config.tokens, TOKEN_STEPS, 3), np.float32)
    return jax.eval_shape(functools.partial(initial_params, config), vocabulary, jax.random.key(0))
