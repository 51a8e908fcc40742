"""The three seams: `Policy`, `Traffic` and `Teacher`.

Each is written for one car or one episode, and is vectorised by its caller. Each is a pytree (a
`flax.struct.PyTreeNode`, say), so that its arrays are arguments of compiled code, not constants.
"""

from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax.numpy as jnp
import numpy as np

from wmdistill.scene.agents import Array
from wmdistill.scene.gathering import take
from wmdistill.scene.log import World
from wmdistill.scene.pool import Roads
from wmdistill.scene.routes import Route
from wmdistill.sim.observation import Observation
from wmdistill.sim.vehicle import Action

PLAN_STEPS = np.array([5, 10, 15, 20, 25, 30])


class Plan(NamedTuple):
    """States at PLAN_STEPS ahead, in the planner's frame."""

    x: Array
    y: Array
    heading: Array
    speed: Array


class Target(NamedTuple):
    plan: Plan
    action: Action


class Anchor(NamedTuple):
    """A goal: the state to be in after `time` seconds, in the planner's frame."""

    x: Array
    y: Array
    cos: Array
    sin: Array
    speed: Array
    time: Array
    valid: Array  # False where the goal is dropped; the rest is then zero.


class Episode(NamedTuple):
    """How a rollout begins. It holds nothing from after its first step but the routes."""

    scene: Array  # Which of the pool's scenes.
    step: Array  # The log's step at which it begins.
    history: World  # [11], ending with that step
    driven: Array  # [N], the agents that the driver under test drives
    routes: Route  # [N]

    @property
    def world(self) -> World:
        return take(self.history, -1)


class TrafficInput(NamedTuple):
    roads: Roads
    scene: Array
    step: Array  # The log's step that `world` stands at.
    world: World
    cars: Array  # [N]: someone else drives these agents, and what is returned for them is ignored.
    replan: Array  # True at the first step, and every `period` steps from there.

    @property
    def driven(self) -> Array:
        """`cars` as a mask [A]."""
        return jnp.zeros_like(self.world.agents.valid).at[self.cars].set(True)


class Policy(Protocol):
    @property
    def period(self) -> int:
        """`step` is called every this many steps of 0.1 s, and its action is held in between."""

    def init(self, key: Array) -> Any: ...

    def step(self, carry: Any, observation: Observation, key: Array) -> tuple[Any, Action]: ...


class Traffic(Protocol):
    @property
    def period(self) -> int:
        """`step` is called at every step, and told to re-plan every this many."""

    def init(self, roads: Roads, episode: Episode, key: Array) -> Any: ...

    def step(self, carry: Any, inputs: TrafficInput, key: Array) -> tuple[Any, World]:
        """The world 0.1 s later."""


@runtime_checkable
class Teacher(Protocol):
    def plan(self, observation: Observation, anchor: Anchor) -> Target: ...
