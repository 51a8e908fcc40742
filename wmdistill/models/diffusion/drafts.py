"""A sample in its scene, as costs and checks judge it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from wmdistill.models.diffusion.controls import ACTIONS
from wmdistill.models.diffusion.situation import Situation, logged_worlds, without
from wmdistill.scene import geometry
from wmdistill.scene.agents import Agents, Array
from wmdistill.scene.pool import Pool, Roads
from wmdistill.scene.scene import HORIZON, PRESENT, AgentKind


class Draft(NamedTuple):
    """One future of N generated agents. Positions are from the scene's origin."""

    agents: Agents  # [80, N], after each step; not `valid` in a place that is empty
    controls: Array  # [40, N, 2]: acceleration in m/s², and yaw rate in 0.15 rad/s
    start: Agents  # [N]
    rows: Array  # [N]: which of the scene's tracks they are
    others: Agents  # [80, A]: all of its tracks, `valid` where they replay the log
    roads: Roads
    scene: Array  # Which of those roads'.
    modes: Agents | None = None  # [80, N, M]: the predictor's paths, the likeliest first

    @classmethod
    def in_log(cls, pool: Pool, scene: Array, rows: Array, situation: Situation) -> Draft:
        """With agents that coast."""
        logged = logged_worlds(pool, scene, PRESENT + 1 + jnp.arange(HORIZON))
        others, start = without(logged, rows, situation.start.valid).agents, situation.start
        controls = jnp.zeros((ACTIONS, len(rows), 2))
        return cls(situation.path(controls), controls, start, rows, others, pool.roads, scene)

    def driven(self, situation: Situation, controls: Array) -> Draft:
        return self._replace(agents=situation.path(controls), controls=controls)

    def neighbours(self) -> tuple[Agents, Array]:
        """Everyone [80, 1, N + A], and whom each agent can run into [80, N, N + A]."""
        everyone = jax.tree.map(lambda *two: jnp.hstack(two)[:, None], self.agents, self.others)
        own = self.agents.take((..., None))
        level = jnp.abs(own.z - everyone.z) <= geometry.LEVEL_HEIGHT
        others = ~jnp.eye(len(self.rows), everyone.x.shape[-1], dtype=bool)
        return everyone, own.valid & everyone.valid & level & others

    def collides(self) -> Array:
        """[80, N]. Nobody answers for an overlap that is there when the other is first seen."""
        everyone, counted = self.neighbours()
        overlaps = counted & (geometry.box_separation(self.agents.take((..., None)), everyone) < 0)
        first = everyone.valid & (jnp.cumsum(everyone.valid, axis=0) == 1)
        return (overlaps & ~(overlaps & first).any(axis=0)).any(axis=-1)

    def leaves_road(self) -> Array:
        """[80, N]: its box crosses a road edge."""
        return jax.vmap(self._crosses_edge)(self.agents) & self.bound_to_road()

    def bound_to_road(self) -> Array:
        """[N]: the vehicles that do not begin across a road edge."""
        vehicles = self.start.valid & (self.start.kind == AgentKind.VEHICLE)
        return vehicles & ~self._crosses_edge(self.start)

    def _crosses_edge(self, agents: Agents) -> Array:
        return jax.vmap(self.roads.exact_edges.crossed_by, (None, 0))(self.scene, agents)
