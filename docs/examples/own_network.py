"""Distils into a network of your own, which gets wmdistill's five-hypothesis head.

python docs/examples/own_network.py runs/own_network
"""

import dataclasses
import sys

import flax.linen as nn
import jax.numpy as jnp

import wmdistill


class DeepSet(nn.Module):
    """It is written for one observation. `goal` is a vector that describes the route."""

    width: int

    @nn.compact
    def __call__(self, observation, goal):
        ego, agents = observation.ego, observation.agents
        each = jnp.stack([agents.x / 20, agents.y / 5, agents.vx / 10, agents.vy / 10], axis=-1)
        pooled = (nn.relu(nn.Dense(self.width)(each)) * agents.valid[:, None]).max(axis=0)
        return nn.relu(nn.Dense(self.width)(jnp.hstack([ego.speed / 10, goal, pooled])))


@dataclasses.dataclass(frozen=True)
class DeepSetConfig(wmdistill.NetworkConfig):
    """An export keeps this class's name and fields. It loads wherever the class is defined."""

    def encoder(self):
        return DeepSet(self.width)


workdir, base = sys.argv[1], wmdistill.load_experiment("smoke")
policy = dataclasses.replace(base.policy, network=DeepSetConfig(width=64))
experiment = dataclasses.replace(base, policy=policy, baselines="none")
metrics = wmdistill.train(experiment, workdir, overrides={"distillation.traffic": "log"})
student = wmdistill.load_policy(f"{workdir}/export/student")
print(f"{type(student.config).__name__} makes progress {metrics['student']['progress']:.2f}")
