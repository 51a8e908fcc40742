"""Behaviour cloning: logged states, labelled with what the driver did next."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from wmdistill.models.planner import Example
from wmdistill.scene.agents import Array
from wmdistill.sim.observation import mirror, observe
from wmdistill.training.objective import Metrics, PlannerObjective, random_side
from wmdistill.training.recovery import Displacement, LoggedDrive, recovery_target
from wmdistill.training.samples import TrainingPool


class Cloning(PlannerObjective):
    mirror_share: float = struct.field(pytree_node=False)
    updates = 10

    def collect(self, params: Any, data: TrainingPool, key: Array) -> tuple[Example, Metrics]:
        keys = jax.random.split(key, self.updates)
        return jax.lax.map(lambda own: self._example(data, own), keys), {}

    def _example(self, data: TrainingPool, key: Array) -> Example:
        roads, log, cars = data.pool
        sample_key, side_key = jax.random.split(key)
        car, step = data.car_steps.draw(sample_key)
        scene, agent, route = jax.tree.map(lambda field: field[car], cars)
        observation = observe(roads, scene, log.world(scene, step), agent, route)
        target, known = recovery_target(LoggedDrive.of(log, scene, agent, step), Displacement())
        example = Example(observation, None, target, known, jnp.ones(()))
        return mirror(example, random_side(side_key, self.mirror_share))
