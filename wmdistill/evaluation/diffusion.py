"""A diffusion model's own figures, of whole 8 s samples."""

from typing import Any

import jax
import jax.numpy as jnp

from wmdistill.evaluation.clips import AGENTS, PIECES, ROLLOUTS
from wmdistill.models.diffusion.drafts import Draft
from wmdistill.models.diffusion.model import DiffusionModel, first_noise
from wmdistill.models.diffusion.situation import Situation, logged_future, misses
from wmdistill.scene.agents import Array
from wmdistill.scene.pool import Pool
from wmdistill.scene.scene import PRESENT
from wmdistill.sim.neighbourhoods import liveliest, neighbourhood


def incidents(draft: Draft) -> dict[str, tuple[Array, Array]]:
    """Each is a total and a count, of agents."""
    return {
        "collision_rate": (draft.collides().any(axis=0).sum(), draft.start.valid.sum()),
        "off_road_rate": (draft.leaves_road().any(axis=0).sum(), draft.bound_to_road().sum()),
    }


def diffusion_figures(model: DiffusionModel, pool: Pool, scene: Array, key: Array) -> Any:
    step = jnp.array(PRESENT)
    now = pool.log.world(scene, step).agents
    rows = neighbourhood(now, liveliest(now), AGENTS)
    situation = Situation.in_log(pool, scene, step, rows, PIECES)
    encoding, blank = model.encode(situation), Draft.in_log(pool, scene, rows, situation)
    future = logged_future(pool, scene, step, rows).take(slice(1, None))

    def sample(own: Array) -> Any:
        draft = blank.driven(situation, model.sample(encoding, first_noise(own, rows), own))
        return incidents(draft) | {"ade": (misses(draft.agents, future).sum(), future.valid.sum())}

    each = jax.lax.map(sample, jax.random.split(key, ROLLOUTS))
    return jax.tree.map(jnp.mean, each) | {"min_ade": jax.tree.map(jnp.min, each["ade"])}
