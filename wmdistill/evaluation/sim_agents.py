"""Rolls all of a scene's agents out from the present, as the Sim Agents Challenge asks.

The future is cut from a scene before it is indexed, so no traffic model can see it.
"""

import functools
import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from wmdistill import sharding
from wmdistill.data.indexing import padded_pools
from wmdistill.data.submissions import ROLLOUTS, Rollouts
from wmdistill.errors import InputError
from wmdistill.models.world_model import LearnedTraffic, TrafficConfig, WorldModel
from wmdistill.scene import ragged
from wmdistill.scene.agents import Array
from wmdistill.scene.log import MIN_AGENT_SLOTS
from wmdistill.scene.pool import IndexedScene, Pool, index_scene
from wmdistill.scene.scene import FUTURE, HORIZON, PRESENT, STEPS, AgentKind, Scene, Signals, Tracks
from wmdistill.sim.idm import IdmTraffic
from wmdistill.sim.protocols import Traffic
from wmdistill.sim.rollout import rollout_worlds, start_episode
from wmdistill.sim.traffic import ConstantVelocity

AnyTraffic = Traffic | WorldModel | Literal["constant", "log", "idm"]
NAMED = ("constant", "log", "idm")


def simulate_rollouts(
    scenes: Sequence[Scene], traffic: AnyTraffic, rollouts: int = ROLLOUTS, seed: int = 0
) -> Iterator[tuple[str, Rollouts]]:
    """Each scene's id, and joint futures of the agents that are there at step 10."""
    name = traffic if isinstance(traffic, str) else None
    if name not in (None, *NAMED) or rollouts < 1:
        raise InputError(f"traffic is a model or one of {', '.join(NAMED)}, for 1 rollout or more")
    if name == "log":
        yield from ((scene.id, _replayed(scene, rollouts)) for scene in scenes)
        return
    mesh = sharding.local_mesh(math.gcd(rollouts, jax.local_device_count()))
    numbers = jax.device_put(np.arange(rollouts), sharding.batched(mesh))
    index, originals = functools.partial(_indexed_past, routes=name == "idm"), iter(scenes)
    for indexed, joined, _ in padded_pools(scenes, np.arange(len(scenes)), index=index):
        pool = sharding.replicate(joined, mesh)
        for row, own in enumerate(indexed):
            narrow = _narrowed(pool, len(own.track_ids))
            key = jax.random.fold_in(jax.random.key(seed), zlib.crc32(own.id.encode()))
            shared = sharding.replicate((narrow, _traffic_in(traffic, narrow), row, key), mesh)
            yield own.id, _in_world(next(originals), np.asarray(_compiled(mesh)(*shared, numbers)))


def _indexed_past(scene: Scene, routes: bool) -> IndexedScene:
    """A route follows the lane of a vehicle's history, and then goes straight on."""
    present, known = scene.tracks.valid[:, PRESENT], np.arange(STEPS) <= PRESENT
    if not present.any():
        raise InputError(f"scene {scene.id} has no agent at step {PRESENT}")

    def past(values: np.ndarray) -> np.ndarray:
        steps = known.reshape(-1, *[1] * (values.ndim - 2)) if values.ndim > 1 else True
        return np.where(steps, values[present], np.zeros((), values.dtype))

    tracks, signals = Tracks(*map(past, scene.tracks)), scene.signals
    seen = signals.state[:, known].any(axis=1)
    held = signals.state[seen][:, np.minimum(np.arange(STEPS), PRESENT)]
    signals = Signals(signals.lane[seen], signals.stop_point[seen], held)
    cars = np.flatnonzero((tracks.kind == AgentKind.VEHICLE) & routes)
    return index_scene(scene._replace(tracks=tracks, signals=signals, track_names=()), cars)


def _narrowed(pool: Pool, agents: int) -> Pool:
    """A small scene need not pay for the largest one's places. Few widths mean few compilations."""
    width = max(ragged.bucket(agents, per_doubling=2), MIN_AGENT_SLOTS)

    def narrow(rows: ragged.Rows) -> ragged.Rows:
        return rows.replace(width=min(width, rows.width))

    log = pool.log.replace(agent_rows=narrow(pool.log.agent_rows))
    return pool._replace(log=log, car_rows=narrow(pool.car_rows))


def _traffic_in(traffic: Any, pool: Pool) -> Traffic:
    if isinstance(traffic, WorldModel):
        return LearnedTraffic(traffic, None, TrafficConfig(nearest=pool.log.agent_rows.width), True)
    if isinstance(traffic, str):
        return (
            IdmTraffic(pool.cars, pool.car_rows, None) if traffic == "idm" else ConstantVelocity()
        )
    given: Traffic = traffic
    return given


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
