"""What the training loop asks of a model: where its examples come from, and their loss."""

import dataclasses
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from flax import struct

from wmdistill.fusion import materialised
from wmdistill.models.planner import Example, Planner, example_loss, output_units, unflatten
from wmdistill.nn.encoder import NetworkConfig
from wmdistill.scene.agents import Array
from wmdistill.settings import bounded
from wmdistill.sim.observation import mirror
from wmdistill.training.samples import TrainingPool

# Each is a (total, count) pair, so that any number of them add up to a mean.
type Metrics = dict[str, tuple[Array, Array]]

TRAINING_ONLY = "training_only"  # Among the parameters, what no export is to have.

_OUTLIER_SIZE = 10.0  # In the head's units: as a rule, tens of m/s² and of metres.


class Objective(Protocol):
    """A pytree. Both methods are written for one entry of the batch."""

    @property
    def updates(self) -> int:
        """How many updates one call of `collect` feeds."""

    def collect(self, params: Any, data: TrainingPool, key: Array) -> tuple[Any, Metrics]:
        """Examples [updates, ...], the next one for each update. Each has a field `scene`."""

    def loss(self, params: Any, example: Any, key: Array) -> tuple[Array, Metrics]: ...


@dataclasses.dataclass(frozen=True)
class LossConfig:
    mirrored: float = bounded(0.5, 0, 1)  # The share of examples with left and right swapped.
    relaxation: float = bounded(0.05, 0, 1)  # The credit that the losing hypotheses share.
    outliers: float = bounded(0.0, 0, 1)  # The share of labels spoilt on purpose, for ablations.


class PlannerObjective(struct.PyTreeNode):
    """The MHP NLL, shared by the world model, cloning and distillation."""

    network: NetworkConfig = struct.field(pytree_node=False)
    loss_config: LossConfig = struct.field(pytree_node=False)

    def loss(self, params: Any, example: Example, key: Array) -> tuple[Array, Metrics]:
        config = self.loss_config
        side_key, outlier_key, network_key = jax.random.split(key, 3)
        side, spoil = jax.random.uniform(side_key, (2,))
        example = materialised(mirror(example, jnp.where(side < config.mirrored, -1.0, 1.0)))
        if config.outliers:
            units = output_units(example.observation.ego.speed)
            error = _OUTLIER_SIZE * units * jax.random.normal(outlier_key, units.shape)
            error = unflatten(error * (spoil < config.outliers))
            example = example._replace(target=jax.tree.map(jnp.add, example.target, error))
        network = Planner(self.network)
        loss, winner = example_loss(network, params, example, network_key, config.relaxation)
        used = (example.weight > 0).astype(jnp.float32)
        wins = {f"wins/{m}": ((winner == m) * used, used) for m in range(self.network.hypotheses)}
        return loss * example.weight, {"loss": (loss * used, used), **wins}


class LogObjective(PlannerObjective):
    """Learns from single logged moments, with no rollout."""

    updates = 10

    def collect(self, params: Any, data: TrainingPool, key: Array) -> tuple[Example, Metrics]:
        keys = jax.random.split(key, self.updates)
        return jax.lax.map(lambda own: self.example(data, own), keys), {}

    def example(self, data: TrainingPool, key: Array) -> Example:
        raise NotImplementedError
