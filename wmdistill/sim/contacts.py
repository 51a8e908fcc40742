"""Whether a driven car has hit someone or left the road. Training and evaluation share it."""

from typing import NamedTuple

import jax.numpy as jnp

from wmdistill.scene import geometry
from wmdistill.scene.agents import Agents, Array
from wmdistill.scene.log import World
from wmdistill.scene.pool import Roads


class Watchlist(NamedTuple):
    """For each agent [A], as one driven car is concerned."""

    seen: Array
    excused: Array  # It first appeared already overlapping the car.

    @classmethod
    def of(cls, history: World) -> Watchlist:
        seen = history.agents.valid.any(axis=0)
        return cls(seen, jnp.zeros_like(seen))


class Contacts(NamedTuple):
    collision: Array
    struck_from_behind: Array  # Everyone that it touches is behind it and closing in.
    off_road: Array


def check_contacts(
    roads: Roads, scene: Array, agents: Agents, own: Array, car: Agents, watchlist: Watchlist
) -> tuple[Watchlist, Contacts]:
    """Tests `car`, which is agent `own`, against every agent and every road edge."""
    others = agents.valid & (jnp.arange(len(agents.x)) != own)
    overlaps = others & geometry.boxes_collide(car, agents)
    excused = watchlist.excused | (overlaps & ~watchlist.seen)
    hits = overlaps & ~excused
    ahead, _ = geometry.to_local(car, agents.x, agents.y)
    closing, _ = geometry.vector_to_local(car, agents.vx - car.vx, agents.vy - car.vy)
    from_behind = (ahead < -car.length / 2) & (closing > 0)
    contacts = Contacts(
        collision=hits.any(),
        struck_from_behind=hits.any() & ~(hits & ~from_behind).any(),
        off_road=roads.exact_edges.crossed_by(scene, car),
    )
    return Watchlist(watchlist.seen | agents.valid, excused), contacts
