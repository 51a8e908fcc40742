"""Rolls all of a scene's agents out from the present, as the Sim Agents Challenge asks."""

import functools
import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from wmdistill import sharding
from wmdistill.data.submissions import ROLLOUTS, Rollouts
from wmdistill.errors import InputError
from wmdistill.evaluation import unanchored
from wmdistill.scene.agents import Array
from wmdistill.scene.pool import Pool
from wmdistill.scene.scene import FUTURE, HORIZON, PRESENT, Scene
from wmdistill.sim.protocols import Traffic
from wmdistill.sim.rollout import rollout_worlds, start_episode

NAMED = (*unanchored.NAMED, "log")


def simulate_rollouts(
    scenes: Sequence[Scene],
    traffic: unanchored.AnyTraffic | Literal["log"],
    rollouts: int = ROLLOUTS,
    seed: int = 0,
) -> Iterator[tuple[str, Rollouts]]:
    """Each scene's id, and joint futures of the agents that are there at step 10."""
    name = traffic if isinstance(traffic, str) else None
    if name not in (None, *NAMED) or rollouts < 1:
        raise InputError(f"traffic is a model or one of {', '.join(NAMED)}, for 1 rollout or more")
    if isinstance(traffic, str) and traffic == "log":
        yield from ((scene.id, _replayed(scene, rollouts)) for scene in scenes)
        return
    mesh = sharding.local_mesh(math.gcd(rollouts, jax.local_device_count()))
    numbers = jax.device_put(np.arange(rollouts), sharding.batched(mesh))
    for scene, pool, row, others in unanchored.stages(
        scenes, np.arange(len(scenes)), traffic, mesh
    ):
        key = jax.random.fold_in(jax.random.key(seed), zlib.crc32(scene.id.encode()))
        futures = _compiled(mesh)(pool, others, row, key, numbers)
        yield scene.id, _in_world(scene, np.asarray(futures))


@functools.cache
def _compiled(mesh: Mesh) -> Callable[..., Array]:
    def futures(pool: Pool, traffic: Traffic, scene: Array, key: Array, numbers: Array) -> Array:
        episode = start_episode(pool, jnp.zeros(0, int), jnp.array(PRESENT), scene)

        def future(number: Array) -> Array:
            own = jax.random.fold_in(key, number)
            agents = rollout_worlds(pool.roads, episode, None, traffic, HORIZON, own).agents
            return jnp.stack([agents.x, agents.y, agents.z, agents.heading]).swapaxes(1, 2)

        # What does not depend on the key, such as an encoding of the map, is computed once.
        return jax.vmap(future)(numbers)

    return sharding.map_batch(futures, mesh, shared=4)


def _in_world(scene: Scene, futures: np.ndarray) -> Rollouts:
    """From [R, 4, places, 80]. Headings go on from the logged one, which need not be wrapped."""
    present = scene.tracks.valid[:, PRESENT]
    ids, futures = scene.tracks.id[present], futures[:, :, : present.sum()].swapaxes(0, 1)
    if not (finite := np.isfinite(futures).all(axis=(0, 1, 3))).all():
        raise InputError(
            f"in scene {scene.id}, agent {ids[finite.argmin()]} came to no finite place"
        )
    x, y, z = futures[:3] + scene.origin[:, None, None, None]
    start = np.broadcast_to(scene.tracks.heading[present, PRESENT, None], (*x.shape[:2], 1))
    return Rollouts(ids, x, y, z, np.unwrap(np.concatenate([start, futures[3]], axis=-1))[..., 1:])


def _replayed(scene: Scene, rollouts: int) -> Rollouts:
    """Where an agent is not logged it stands at the world's origin, as in Waymo's files."""
    tracks = scene.tracks
    present = tracks.valid[:, PRESENT]
    if not tracks.valid[:, FUTURE].any():
        raise InputError(f"scene {scene.id} holds only history, so there is no log to replay")
    future = scene.world_poses()[present, FUTURE].transpose(2, 0, 1)
    return Rollouts(tracks.id[present], *future[:, None].repeat(rollouts, axis=1))
