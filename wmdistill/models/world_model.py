"""The goal-conditioned world model: one network that plans for any agent.

Its plan for a student's car is the target, and its plans for the agents nearby move them.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from wmdistill.models.planner import Planner, unflatten
from wmdistill.nn.encoder import NetworkConfig
from wmdistill.scene import geometry
from wmdistill.scene.agents import Agents, Array, with_rates
from wmdistill.scene.log import Log, World
from wmdistill.scene.pool import Roads
from wmdistill.sim.anchors import logged_anchor, no_anchor
from wmdistill.sim.drivers import follow_ground
from wmdistill.sim.observation import Observation, observe, remoteness
from wmdistill.sim.protocols import PLAN_STEPS, Anchor, Episode, Target, TrafficInput
from wmdistill.sim.traffic import background

ANCHOR_STEPS = 25  # How far ahead a receding anchor lies, unless it is set otherwise.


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


@dataclasses.dataclass(frozen=True)
class TrafficConfig:
    nearest: int = 8  # The world model moves this many agents nearest to a driven car,
    approaching: int = 2  # and this many more that are about to come near.
    anchor_steps: int = ANCHOR_STEPS


class _Legs(NamedTuple):
    """The moved agents' [K] current stretch of plan, and how far everyone [A] is from the log."""

    agents: Array
    active: Array
    start: Agents
    end: Agents
    elapsed: Array
    shift_x: Array
    shift_y: Array
    key: Array  # The same throughout, so that an agent that draws its plans keeps its temper.


class LearnedTraffic(struct.PyTreeNode):
    """A `Traffic`: the agents near a driven car follow the world model's plans, made at 2 Hz.

    With a `log`, they are anchored to it, and the others replay it. Without one, nothing sees the
    future: they plan without goals, the others keep their velocity, and signals hold.
    """

    model: WorldModel
    log: Log | None
    config: TrafficConfig = struct.field(pytree_node=False, default=TrafficConfig())
    draws: bool = struct.field(pytree_node=False, default=False)  # Or takes the likeliest plans.
    period = int(PLAN_STEPS[0])

    def init(self, roads: Roads, episode: Episode, key: Array) -> _Legs:
        agents = episode.world.agents
        slots = jnp.arange(min(self.config.nearest + self.config.approaching, len(agents.x)))
        idle, no_shift = agents.take(slots), jnp.zeros_like(agents.x)
        return _Legs(slots, slots < 0, idle, idle, jnp.array(0), no_shift, no_shift, key)

    def step(self, carry: _Legs, inputs: TrafficInput, key: Array) -> tuple[_Legs, World]:
        legs = jax.lax.cond(inputs.replan, lambda: self._replan(carry, inputs), lambda: carry)
        legs = legs._replace(elapsed=legs.elapsed + 1)
        world = background(self.log, inputs, key)
        # An agent that is let go replays its log from where it was left, without a jump.
        agents = world.agents._replace(
            x=world.agents.x + legs.shift_x, y=world.agents.y + legs.shift_y
        )
        unplanned = agents.take(legs.agents)
        planned = _between(legs.start, legs.end, legs.elapsed / self.period)
        planned = with_rates(inputs.world.agents.take(legs.agents), planned)
        planned = planned.where(legs.active & unplanned.valid, unplanned)
        if self.log is not None:
            legs = legs._replace(
                shift_x=legs.shift_x.at[legs.agents].add(planned.x - unplanned.x),
                shift_y=legs.shift_y.at[legs.agents].add(planned.y - unplanned.y),
            )
        return legs, world._replace(agents=agents.put(legs.agents, planned))

    def _replan(self, legs: _Legs, inputs: TrafficInput) -> _Legs:
        chosen, active = self._choose(inputs, len(legs.agents))

        def leg_end(agent: Array, state: Agents) -> Agents:
            anchor = no_anchor()
            if self.log is not None:
                ahead = self.config.anchor_steps
                anchor = logged_anchor(self.log, inputs.scene, agent, inputs.step, ahead, state)
            observation = observe(inputs.roads, inputs.scene, inputs.world, agent)
            key = jax.random.fold_in(legs.key, agent) if self.draws else None
            plan = self.model.plan(observation, anchor, key).plan
            x, y = geometry.to_world(state, plan.x[0], plan.y[0])
            turn = jnp.cos(plan.heading[0]), jnp.sin(plan.heading[0])
            cos, sin = geometry.rotate(*turn, state.cos, state.sin)
            vx, vy = plan.speed[0] * cos, plan.speed[0] * sin
            end = state._replace(x=x, y=y, cos=cos, sin=sin, vx=vx, vy=vy)
            return follow_ground(inputs.roads, inputs.scene, end)

        start = inputs.world.agents.take(chosen)
        end = jax.vmap(leg_end)(chosen, start)
        return legs._replace(agents=chosen, active=active, start=start, end=end, elapsed=0)

    def _choose(self, inputs: TrafficInput, count: int) -> tuple[Array, Array]:
        agents = inputs.world.agents
        free = agents.valid & ~inputs.driven
        if count == len(free):
            return jnp.arange(count), free
        distance, rank = remoteness(agents.take(inputs.cars[:, None]), agents)
        distance = jnp.where(free, distance.min(axis=0), jnp.inf)
        _, nearest = jax.lax.top_k(-distance, min(self.config.nearest, count))
        priority = jnp.where(free, (-rank.min(axis=0)).at[nearest].set(0.0), -jnp.inf)
        score, chosen = jax.lax.top_k(priority, count)
        return chosen, score > -jnp.inf


def _between(start: Agents, end: Agents, share: Array) -> Agents:
    names = ("x", "y", "z", "cos", "sin", "vx", "vy")
    mixed = start._replace(
        **{n: getattr(start, n) + share * (getattr(end, n) - getattr(start, n)) for n in names}
    )
    length = geometry.norm(mixed.cos, mixed.sin)
    return mixed._replace(cos=mixed.cos / length, sin=mixed.sin / length)
