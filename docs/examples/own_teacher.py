"""Distils from a teacher of your own: here, a rule that heads for the anchor.

python docs/examples/own_teacher.py runs/own_teacher
"""

import sys

import jax.numpy as jnp
from flax import struct

import wmdistill


class Homing(struct.PyTreeNode):
    """Everything is in the car's frame. The anchor is where the log is after `anchor.time`."""

    def plan(self, observation, anchor):
        speed, times = observation.ego.speed, 0.1 * wmdistill.PLAN_STEPS
        time = jnp.maximum(anchor.time, 1.0)
        acceleration = (2 * (anchor.x - speed * time) / time**2).clip(-5, 3)
        curvature = 2 * anchor.y / (anchor.x**2 + anchor.y**2 + 25)
        speeds = jnp.maximum(speed + acceleration * times, 0)
        along = (speed + speeds) / 2 * times
        plan = wmdistill.Plan(along, curvature * along**2 / 2, curvature * along, speeds)
        return wmdistill.Target(plan, wmdistill.Action(acceleration, curvature))


# With replayed traffic, no world model is fitted at all.
overrides = {"distillation.traffic": "log", "baselines": "none"}
metrics = wmdistill.train("smoke", sys.argv[1], overrides=overrides, teacher=Homing())
for name in ("teacher", "student"):
    print(f"The {name} makes progress {metrics[name]['progress']:.2f}")
