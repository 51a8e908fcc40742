"""How much of a margin a draft's agents lose, to each other and to the road's edges."""

import jax
import jax.numpy as jnp

from wmdistill.fusion import materialised
from wmdistill.models.diffusion.controls import HOLD, LEG_STEPS, LEGS
from wmdistill.models.diffusion.drafts import Draft
from wmdistill.scene import geometry
from wmdistill.scene.agents import Agents, Array

_NEIGHBOURS = 6  # In each second.


def crowding(draft: Draft, margin: Array) -> Array:
    """[N], in metres, summed over the steps. A pair that begins nearer may stay so."""
    everyone, counted = draft.neighbours()
    own, count = draft.agents.take((..., None)), len(draft.rows)
    squared = jnp.where(counted, (own.x - everyone.x) ** 2 + (own.y - everyone.y) ** 2, jnp.inf)
    squared = jax.lax.stop_gradient(squared).reshape(LEGS, LEG_STEPS, count, -1).min(axis=1)
    near = jnp.repeat(jax.lax.top_k(-squared, _NEIGHBOURS)[1], LEG_STEPS, axis=0)
    steps, agents = jnp.arange(len(near))[:, None, None], jnp.arange(count)[:, None]
    gaps = geometry.box_separation(own, materialised(everyone.take((steps, 0, near))))
    first = geometry.box_separation(own.take(0), everyone.take(0))
    allowed = jnp.where(counted[0], jnp.minimum(first, margin), margin)[agents, near]
    return _lost(jnp.where(counted[steps, agents, near] & (allowed > 0), gaps, margin), allowed)


def straying(draft: Draft, margin: Array) -> Array:
    """The same for vehicles and edges. As in the benchmark, an edge has no inner side."""

    def gap(box: Agents) -> Array:
        edges = draft.roads.edges.nearest(draft.scene, *jax.lax.stop_gradient((box.x, box.y)))
        counted = edges.valid & (jnp.abs(edges.z - box.z) <= geometry.LEVEL_HEIGHT)
        return jnp.where(counted, geometry.box_separation(box, edges.as_boxes(box)), margin).min()

    states = jax.tree.map(lambda *two: jnp.vstack(two)[::HOLD], draft.start, draft.agents)
    gaps = jax.vmap(jax.vmap(gap))(states)[..., None]
    return HOLD * _lost(gaps[1:], jnp.minimum(gaps[0], margin)) * draft.bound_to_road()


def _lost(gaps: Array, allowed: Array) -> Array:
    """For gaps [T, N, K]. Steps after a contact fade: they would only hurry a box through."""
    contacts = jnp.cumsum((gaps < jnp.minimum(allowed, 0)).any(axis=-1), axis=0)
    return (jax.nn.relu(allowed - gaps).sum(axis=-1) * 0.7**contacts).sum(axis=0)
