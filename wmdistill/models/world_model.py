"""The goal-conditioned world model: one network that plans for any agent.

Its plan for a student's car is the target, and its plans for the agents nearby move them.
"""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from wmdistill.models.planner import Planner, unflatten
from wmdistill.nn.encoder import NetworkConfig
from wmdistill.scene import geometry
from wmdistill.scene.agents import Agents, Array
from wmdistill.scene.log import Log, World
from wmdistill.scene.pool import Roads
from wmdistill.sim.anchors import logged_anchor, no_anchor
from wmdistill.sim.drivers import follow_ground
from wmdistill.sim.legs import Legs, TrafficConfig, choose, places
from wmdistill.sim.observation import Observation, observe
from wmdistill.sim.protocols import PLAN_STEPS, Anchor, Episode, Target, TrafficInput


class WorldModel(struct.PyTreeNode):
    """A `Teacher`."""

    params: Any = struct.field(repr=False)
    config: NetworkConfig = struct.field(pytree_node=False)

    def plan(self, observation: Observation, anchor: Anchor, key: Array | None = None) -> Target:
        """The most probable hypothesis; or with a key, one that is drawn by its weight."""
        hypotheses: Any = Planner(self.config).apply({"params": self.params}, observation, anchor)
        if key is not None:
            noise = jax.random.gumbel(key, hypotheses.logit.shape)
            hypotheses = hypotheses._replace(logit=hypotheses.logit + noise)
        return unflatten(hypotheses.most_probable())


class LearnedTraffic(struct.PyTreeNode):
    """A `Traffic`: the agents near a driven car follow the world model's plans, made at 2 Hz.

    With a `log`, they are anchored to it, and the others replay it. Without one, nothing sees the
    future: they plan without goals, the others keep their velocity, and signals hold.
    """

    model: WorldModel
    log: Log | None
    config: TrafficConfig | None = struct.field(pytree_node=False, default=TrafficConfig())
    period = int(PLAN_STEPS[0])

    def init(self, roads: Roads, episode: Episode, key: Array) -> tuple[Legs, Array]:
        """The key stays the same throughout, so that an agent that draws keeps its temper."""
        agents = episode.world.agents
        return Legs.idle(agents, places(self.config, agents), self.period), key

    def step(self, carry: Any, inputs: TrafficInput, key: Array) -> tuple[Any, World]:
        legs, temper = carry
        legs = jax.lax.cond(inputs.replan, lambda: self._replan(legs, inputs, temper), lambda: legs)
        legs, world = legs.follow(self.log, inputs, key)
        return (legs, temper), world

    def _replan(self, legs: Legs, inputs: TrafficInput, temper: Array) -> Legs:
        agents = inputs.world.agents
        free = agents.valid & ~inputs.driven
        chosen, active = choose(self.config, agents, inputs.cars, free, len(legs.agents))

        def leg_end(agent: Array, state: Agents) -> Agents:
            anchor = no_anchor()
            if self.log is not None:
                ahead = (self.config or TrafficConfig).anchor_steps
                anchor = logged_anchor(self.log, inputs.scene, agent, inputs.step, ahead, state)
            observation = observe(inputs.roads, inputs.scene, inputs.world, agent)
            key = None if self.config else jax.random.fold_in(temper, agent)
            plan = self.model.plan(observation, anchor, key).plan
            end = geometry.moved(state, plan.x[0], plan.y[0], plan.heading[0])
            end = end._replace(vx=plan.speed[0] * end.cos, vy=plan.speed[0] * end.sin)
            return follow_ground(inputs.roads, inputs.scene, end)

        start = agents.take(chosen)
        end = jax.vmap(leg_end)(chosen, start)
        shares = jnp.arange(1, self.period + 1) / self.period
        return legs.begin(chosen, active, jax.vmap(_between, (None, None, 0))(start, end, shares))


def _between(start: Agents, end: Agents, share: Array) -> Agents:
    names = ("x", "y", "z", "cos", "sin", "vx", "vy")
    mixed = start._replace(
        **{n: getattr(start, n) + share * (getattr(end, n) - getattr(start, n)) for n in names}
    )
    length = geometry.norm(mixed.cos, mixed.sin)
    return mixed._replace(cos=mixed.cos / length, sin=mixed.sin / length)
