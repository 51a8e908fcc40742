"""Goals taken from the log."""

import jax
import jax.numpy as jnp

from wmdistill.scene import geometry
from wmdistill.scene.agents import Agents, Array
from wmdistill.scene.log import Log
from wmdistill.scene.scene import DT
from wmdistill.sim.protocols import Anchor

ANCHOR_STEPS = 25  # How far ahead a receding anchor lies, unless it is set otherwise.


def logged_anchor(
    log: Log, scene: Array, agent: Array, step: Array, ahead: Array | int, viewer: Agents
) -> Anchor:
    """The agent's logged state `ahead` steps on, or where its track breaks off before that."""
    goal_step = jnp.minimum(step + ahead, log.run_end(scene, agent, step))
    goal = geometry.agents_to_local(viewer, log.state(scene, agent, goal_step))
    time = (goal_step - step) * DT
    anchor = Anchor(goal.x, goal.y, goal.cos, goal.sin, goal.speed, time, jnp.array(True))
    return keep_anchor(anchor, goal_step > step)


def keep_anchor(anchor: Anchor, keep: Array) -> Anchor:
    return jax.tree.map(lambda field: jnp.where(keep, field, jnp.zeros_like(field)), anchor)


def no_anchor() -> Anchor:
    return Anchor._make([jnp.zeros(())] * 6 + [jnp.array(False)])
