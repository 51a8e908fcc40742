"""What learned traffic models share: whom they move, and how a plan is followed until the next."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from wmdistill.scene.agents import Agents, Array, with_rates
from wmdistill.scene.log import Log, World
from wmdistill.sim.anchors import ANCHOR_STEPS
from wmdistill.sim.observation import remoteness
from wmdistill.sim.protocols import TrafficInput
from wmdistill.sim.traffic import background


@dataclasses.dataclass(frozen=True)
class TrafficConfig:
    """Where a model is given none, it moves every agent."""

    nearest: int = 8  # The model moves this many agents nearest to a driven car,
    approaching: int = 2  # and this many more that are about to come near.
    anchor_steps: int = ANCHOR_STEPS  # For a model that takes anchors.


def places(config: TrafficConfig | None, agents: Agents, extra: int = 0) -> int:
    wanted = config.nearest + config.approaching + extra if config else len(agents.x)
    return min(wanted, len(agents.x))


def choose(
    config: TrafficConfig | None, agents: Agents, cars: Array, candidates: Array, count: int
) -> tuple[Array, Array]:
    """`count` of the `candidates` [A] around `cars` [N], and which of those places are filled."""
    if config is None or count == len(candidates):
        return jnp.arange(count), candidates
    distance, rank = remoteness(agents.take(cars[:, None]), agents)
    distance = jnp.where(candidates, distance.min(axis=0), jnp.inf)
    _, nearest = jax.lax.top_k(-distance, count - config.approaching)
    priority = jnp.where(candidates, (-rank.min(axis=0)).at[nearest].set(0.0), -jnp.inf)
    score, chosen = jax.lax.top_k(priority, count)
    return chosen, score > -jnp.inf


class Legs(NamedTuple):
    """The moved agents' [K] current stretch of plan, and how far everyone [A] is from the log."""

    agents: Array
    active: Array
    path: Agents  # [period, K]
    elapsed: Array
    shift_x: Array
    shift_y: Array

    @classmethod
    def idle(cls, agents: Agents, count: int, period: int) -> Legs:
        slots, no_shift = jnp.arange(count), jnp.zeros_like(agents.x)
        path = agents.take(jnp.tile(slots, (period, 1)))
        return cls(slots, slots < 0, path, jnp.array(0), no_shift, no_shift)

    def begin(self, agents: Array, active: Array, path: Agents) -> Legs:
        return self._replace(agents=agents, active=active, path=path, elapsed=0)

    def follow(self, log: Log | None, inputs: TrafficInput, key: Array) -> tuple[Legs, World]:
        world = background(log, inputs, key)
        # An agent that is let go replays its log from where it was left, without a jump.
        agents = world.agents._replace(
            x=world.agents.x + self.shift_x, y=world.agents.y + self.shift_y
        )
        unplanned = agents.take(self.agents)
        planned = with_rates(inputs.world.agents.take(self.agents), self.path.take(self.elapsed))
        planned = planned.where(self.active & unplanned.valid, unplanned)
        legs = self._replace(elapsed=self.elapsed + 1)
        if log is not None:
            legs = legs._replace(
                shift_x=self.shift_x.at[self.agents].add(planned.x - unplanned.x),
                shift_y=self.shift_y.at[self.agents].add(planned.y - unplanned.y),
            )
        return legs, world._replace(agents=agents.put(self.agents, planned))
