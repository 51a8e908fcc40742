"""Which few of a scene's agents a model is to move."""

import jax
import jax.numpy as jnp

from wmdistill.scene.agents import Agents, Array
from wmdistill.sim.observation import remoteness

_AT_REST = 0.03  # How often a standing agent is drawn, for each time that a moving one is.
_CROWD = 50.0  # m


def neighbourhood(agents: Agents, focus: Array, count: int, wanted: Array = False) -> Array:
    """The agent `focus`, any that are `wanted` [A], and those around. Moving ones count as near."""
    _, rank = remoteness(agents.take(focus), agents)
    rank = jnp.where(agents.valid, jnp.where(wanted, 0, rank / (1 + _moving(agents))), jnp.inf)
    return jax.lax.top_k(-rank, min(count, len(rank)))[1]


def random_focus(agents: Agents, key: Array) -> Array:
    odds = agents.valid * jnp.where(_moving(agents), 1, _AT_REST)
    return jax.random.choice(key, len(odds), p=odds)


def liveliest(agents: Agents) -> Array:
    """The agent with the most moving ones around it."""
    near = (agents.x - agents.x[:, None]) ** 2 + (agents.y - agents.y[:, None]) ** 2 < _CROWD**2
    return (agents.valid * (1 + _moving(agents) + (near & _moving(agents)).sum(axis=1))).argmax()


def _moving(agents: Agents) -> Array:
    return agents.valid & (abs(agents.speed) > 0.5)
