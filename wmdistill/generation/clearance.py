"""How far a draft's agents stay from each other and from the road's edges, with gradients."""

import jax
import jax.numpy as jnp

from wmdistill.models.diffusion.controls import HOLD, LEG_STEPS, LEGS
from wmdistill.models.diffusion.drafts import Draft
from wmdistill.scene import geometry
from wmdistill.scene.agents import Agents, Array

_NEIGHBOURS = 6  # In each second.
_FAR = 25.0  # m
_OUTLINE = (1, 1), (1, -1), (0, 1), (0, -1), (-1, 1), (-1, -1)  # Corners, and between them.


def crowding(draft: Draft, margin: Array) -> Array:
    """[N]: metres of `margin` that each agent loses to others, summed over the steps.

    A pair that begins nearer may stay so. Steps after a first overlap fade: they would only ask
    the boxes to pass through each other faster.
    """
    everyone, counted = draft.neighbours()
    own, count = draft.agents.take((..., None)), len(draft.rows)
    squared = jnp.where(counted, (own.x - everyone.x) ** 2 + (own.y - everyone.y) ** 2, jnp.inf)
    squared = jax.lax.stop_gradient(squared).reshape(LEGS, LEG_STEPS, count, -1).min(axis=1)
    near = jnp.repeat(jax.lax.top_k(-squared, _NEIGHBOURS)[1], LEG_STEPS, axis=0)
    steps, agents = jnp.arange(len(near))[:, None, None], jnp.arange(count)[:, None]
    gaps = geometry.box_separation(own, everyone.take((steps, 0, near)))
    first = geometry.box_separation(own.take(0), everyone.take(0))
    allowed = jnp.where(counted[0], jnp.minimum(first, margin), margin)[agents, near]
    lost = jax.nn.relu(allowed - gaps) * (counted[steps, agents, near] & (allowed > 0))
    overlapped = jnp.cumsum(((lost > 0) & (gaps < 0)).any(axis=-1), axis=0)
    return (lost.sum(axis=-1) * 0.7**overlapped).sum(axis=0)


def straying(draft: Draft, margin: Array) -> Array:
    """[N]: the same for road edges, for vehicles that begin on the road. It levels off far out."""
    first = road_clearance(draft, draft.start)
    agents = draft.agents.take(slice(HOLD - 1, None, HOLD))
    clearance = jax.vmap(road_clearance, (None, 0))(draft, agents)
    lost = jnp.log1p(jax.nn.relu(jnp.minimum(first, margin) - clearance))
    return lost.sum(axis=0) * (draft.bound_to_road() & (first > 0))


def road_clearance(draft: Draft, agents: Agents) -> Array:
    """[N]: from the worst point of each box to an edge, which has the road on its left."""

    def one(box: Agents) -> Array:
        edges = draft.roads.edges.nearest(draft.scene, *jax.lax.stop_gradient((box.x, box.y)))
        ahead, aside = jnp.array(_OUTLINE).T[..., None]
        outline = geometry.to_world(box, ahead * box.length / 2, aside * box.width / 2)
        along, left = geometry.to_local(edges, *outline)
        distance = geometry.norm(jax.nn.relu(jnp.abs(along) - edges.length / 2), left)
        counted = edges.valid & (jnp.abs(edges.z - box.z) <= geometry.LEVEL_HEIGHT)
        # Of two pieces that meet, the one that is more squarely beside a point knows its side.
        rank = jnp.where(counted, distance - 0.01 * jnp.abs(left), jnp.inf)
        nearest = jnp.arange(len(counted)) == rank.argmin(axis=1, keepdims=True)
        signed = (nearest * jnp.where(left < 0, -distance, distance)).sum(axis=1)
        return jnp.where(counted.any(), signed.min(), _FAR)

    return jax.vmap(one)(agents)
