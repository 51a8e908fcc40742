"""The driving policy. The cloned baseline is the same network, trained otherwise."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from wmdistill.models.planner import Planner, unflatten
from wmdistill.nn.encoder import NetworkConfig
from wmdistill.nn.mhp import Hypotheses
from wmdistill.scene.agents import Array
from wmdistill.sim.observation import Observation
from wmdistill.sim.vehicle import Action


class Student(struct.PyTreeNode):
    """A `Policy` that executes its most probable hypothesis."""

    params: Any = struct.field(repr=False)
    config: NetworkConfig = struct.field(pytree_node=False)
    period = 1

    def hypotheses(self, observation: Observation) -> Hypotheses:
        """For one observation. `planner.unflatten` names the outputs."""
        hypotheses: Any = Planner(self.config).apply({"params": self.params}, observation)
        return hypotheses

    def init(self, key: Array) -> Any:
        return ()

    def step(self, carry: Any, observation: Observation, key: Array) -> tuple[Any, Action]:
        return carry, unflatten(self.hypotheses(observation).most_probable()).action

    @jax.jit
    def __call__(self, observation: Observation) -> Action:
        """The action for an observation, or for a batch of any shape."""
        if jnp.ndim(observation.ego.x):
            return jax.vmap(self)(observation)
        return self.step((), observation, None)[1]
