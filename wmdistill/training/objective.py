"""What the training loop asks of a model: where its examples come from, and their loss."""

from typing import Any, Protocol

import jax
import jax.numpy as jnp
from flax import struct

from wmdistill.models.planner import Example, Planner, example_loss
from wmdistill.nn.encoder import NetworkConfig
from wmdistill.scene.agents import Array
from wmdistill.training.samples import TrainingPool

# Each is a (total, count) pair, so that any number of them add up to a mean.
Metrics = dict[str, tuple[Array, Array]]


class Objective(Protocol):
    """A pytree. Both methods are written for one entry of the batch."""

    @property
    def updates(self) -> int:
        """How many updates one call of `collect` feeds."""

    def collect(self, params: Any, data: TrainingPool, key: Array) -> tuple[Any, Metrics]:
        """Examples [updates, ...], the next one for each update."""

    def loss(self, params: Any, example: Any) -> tuple[Array, Metrics]: ...


class PlannerObjective(struct.PyTreeNode):
    """The MHP NLL, shared by the world model, cloning and distillation."""

    network: NetworkConfig = struct.field(pytree_node=False)

    def loss(self, params: Any, example: Example) -> tuple[Array, Metrics]:
        loss, winner = example_loss(Planner(self.network), params, example)
        used = (example.weight > 0).astype(jnp.float32)
        wins = {f"wins/{m}": ((winner == m) * used, used) for m in range(self.network.hypotheses)}
        return loss * example.weight, {"loss": (loss * used, used), **wins}


def random_side(key: Array, probability: float) -> Array:
    """-1 for an example that is to be mirrored, and otherwise 1."""
    return jnp.where(jax.random.bernoulli(key, probability), -1.0, 1.0)


