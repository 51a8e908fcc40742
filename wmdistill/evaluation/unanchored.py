"""Scenes set up for traffic that has no log to replay.

The future is cut from a scene before it is indexed, so no traffic model can see it.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from jax.sharding import Mesh

from wmdistill import sharding
from wmdistill.data.indexing import POOL_SCENES, padded_pools
from wmdistill.errors import InputError
from wmdistill.mappings import make_room_for_programs
from wmdistill.models.traffic import TrafficModel, as_traffic
from wmdistill.scene import ragged
from wmdistill.scene.log import MIN_AGENT_SLOTS
from wmdistill.scene.pool import IndexedScene, Pool, index_scene
from wmdistill.scene.scene import PRESENT, STEPS, AgentKind, Scene, Signals, Tracks
from wmdistill.sim.idm import IdmTraffic
from wmdistill.sim.protocols import Traffic
from wmdistill.sim.traffic import ConstantVelocity

type AnyTraffic = Traffic | TrafficModel | Literal["constant", "idm"]
NAMED = ("constant", "idm")


class Stage(NamedTuple):
    scene: Scene  # Whole, for the host.
    pool: Pool
    row: int  # Its place in the pool.
    traffic: Traffic


def stages(
    scenes: Sequence[Scene], positions: np.ndarray, traffic: AnyTraffic, mesh: Mesh, spare: int = 0
) -> Iterator[Stage]:
    """In a pool, a scene has the agents that are there at the present, and `spare` free places."""
    make_room_for_programs()
    index = functools.partial(_indexed_past, routes=isinstance(traffic, str) and traffic == "idm")
    wholes = (scenes[at] for at in positions.tolist())
    traffic = traffic if isinstance(traffic, str) else sharding.replicate(traffic, mesh)
    # Each width compiles, which takes longer than rule-based traffic does on one pool of scenes.
    per_doubling = 1 if isinstance(traffic, str) and len(positions) <= POOL_SCENES else 2
    for indexed, joined, _ in padded_pools(scenes, positions, index=index):
        pool = sharding.replicate(joined, mesh)
        for row, own in enumerate(indexed):
            narrow = _narrowed(pool, ragged.bucket(len(own.track_ids) + spare, per_doubling))
            yield Stage(next(wholes), narrow, row, _traffic_in(traffic, narrow))


def past_only(scene: Scene) -> Scene:
    """Signals hold their present state."""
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
    return scene._replace(tracks=tracks, signals=signals, track_names=())


def _indexed_past(scene: Scene, routes: bool) -> IndexedScene:
    """A route follows the lane of a vehicle's history, and then goes straight on."""
    past = past_only(scene)
    return index_scene(past, np.flatnonzero((past.tracks.kind == AgentKind.VEHICLE) & routes))


def _narrowed(pool: Pool, places: int) -> Pool:
    """A small scene need not pay for the largest one's places."""
    width = max(places, MIN_AGENT_SLOTS)

    def narrow(rows: ragged.Rows) -> ragged.Rows:
        return rows.replace(width=min(width, rows.width))

    log = pool.log.replace(agent_rows=narrow(pool.log.agent_rows))
    return pool._replace(log=log, car_rows=narrow(pool.car_rows))


def _traffic_in(traffic: Any, pool: Pool) -> Traffic:
    if isinstance(traffic, TrafficModel):
        return as_traffic(traffic, None, None)
    if isinstance(traffic, str):
        return (
            IdmTraffic(pool.cars, pool.car_rows, None) if traffic == "idm" else ConstantVelocity()
        )
    given: Traffic = traffic
    return given
