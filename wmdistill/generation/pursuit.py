"""One vehicle sets out to hit another: its cost, who is placed to do it, and their game."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct

from wmdistill.generation.clearance import crowding, straying
from wmdistill.generation.costs import Collision, Cost, OnRoad
from wmdistill.generation.guidance import Player
from wmdistill.models.diffusion.controls import ACTIONS, HOLD
from wmdistill.models.diffusion.drafts import Draft
from wmdistill.scene import geometry
from wmdistill.scene.agents import Agents, Array
from wmdistill.scene.scene import DT, HORIZON, AgentKind, Scene

EARLIEST = 15  # steps. A blow that comes sooner leaves no time to respond.
_TIMES = (DT * np.arange(1, HORIZON + 1, dtype=np.float32))[:, None]
_SOFTNESS = 0.5  # m


def chase(pursuers: Agents, target: Agents) -> Array:
    """For paths [80, N] and [80, 1]: how far each stays from the target's front, at its nearest."""
    x, y = geometry.to_world(target, target.length / 2, 0.0)
    distance = geometry.norm(pursuers.x - x, pursuers.y - y)[EARLIEST:]
    nearest = (jax.nn.softmax(-distance / _SOFTNESS, axis=0) * distance).sum(axis=0)
    return optax.huber_loss(nearest)


def remoteness_from(target: Agents, start: Agents, paths: Agents) -> Array:
    """[N]: the acceleration that would take vehicles from their `paths` [80, N] to the target's.

    It is infinite for one that follows the target, and could only ram it from behind.
    """
    distance = geometry.norm(paths.x - target.x, paths.y - target.y)
    level = jnp.abs(paths.z - target.z) <= geometry.LEVEL_HEIGHT
    needed = jnp.where(paths.valid & level, 2 * distance / _TIMES**2 + distance / 10, jnp.inf)
    local = geometry.pose_to_local(target.take(0), start)
    follows = (local.x < 0) & (jnp.abs(local.y) < 2) & (local.cos > 0.7)
    able = start.valid & (start.kind == AgentKind.VEHICLE) & ~follows
    return jnp.where(able, needed[EARLIEST:].min(axis=0), jnp.inf)


class Pursuit(Cost, kw_only=True):
    """A game. The best placed of `agents` goes for the `evader`; then all the others dodge."""

    agents: Any = "vehicles"
    evader: Any = "focus"
    until: Any = HORIZON * DT  # After so many seconds, the pursuer tries to get clear too.
    # Its steps for each step of the evaders'.
    aggression: int = struct.field(pytree_node=False, default=1)

    def check(self, modes: int) -> None:
        super().check(modes)
        self._require_selection("evader")
        self._require("until", low=DT, high=HORIZON * DT)
        if self.aggression not in range(1, 11):
            raise self._fault(f"aggression is {self.aggression!r}; expected 1 to 10")

    def named(self, scene: Scene) -> np.ndarray:
        if (evader := self.mask(scene, self.evader)).sum() > 1:
            raise self._fault(f"the evader is one agent, and scene {scene.id} has {evader.sum()}")
        return np.asarray(super().named(scene) | evader)

    def bound(self, scene: Scene, places: int) -> Self:
        return super().bound(scene, places).replace(evader=self.mask(scene, self.evader, places))

    def roles(self, draft: Draft) -> tuple[Array, Array]:
        """Masks [N] of the pursuer and the evader, by the predictor's likeliest paths."""
        assert draft.modes is not None
        evader, paths = self.evader[draft.rows], draft.modes.take((..., 0))
        rank = remoteness_from(paths.take((..., evader.argmax()[None])), draft.start, paths)
        rank = jnp.where(self.chosen(draft) & ~evader & evader.any(), rank, jnp.inf)
        return (jnp.arange(len(rank)) == rank.argmin()) & (rank < jnp.inf), evader

    def players(self, blank: Draft, others: Callable[[Draft], Array]) -> list[Player]:
        """`others` is a cost that both sides bear. The evaders move last."""
        pursuer, evader = self.roles(blank)
        attacks = pursuer & (HOLD * DT * jnp.arange(ACTIONS)[:, None] < self.until)

        def pursuing(draft: Draft) -> Array:
            target = draft.agents.take((..., evader.argmax()[None]))
            own = chase(draft.agents, target) + straying(draft, OnRoad.margin)
            return self.weight * (own * pursuer).sum() + others(draft)

        def evading(draft: Draft) -> Array:
            own = crowding(draft, Collision.margin) + straying(draft, OnRoad.margin)
            return self.weight * (own * pursuer.any()).sum() + others(draft)

        return [Player(pursuing, attacks, self.aggression), Player(evading, ~attacks)]
