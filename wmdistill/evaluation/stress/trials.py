"""Runs each pair twice with the same seeds: as the traffic would have it, and with the script."""

import functools
import itertools
import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.sharding import Mesh

from wmdistill import sharding
from wmdistill.errors import InputError
from wmdistill.evaluation.stress.interventions import INTERVENTIONS, vehicles
from wmdistill.evaluation.stress.manifest import Pair
from wmdistill.evaluation.unanchored import AnyTraffic, past_only, stages
from wmdistill.scene import geometry
from wmdistill.scene.agents import Agents, Array, with_rates
from wmdistill.scene.log import World
from wmdistill.scene.pool import Pool, Roads
from wmdistill.scene.routes import Route, find_routes
from wmdistill.scene.scene import DT, HORIZON, PRESENT, Scene
from wmdistill.sim.drivers import PolicyDriver, follow_ground
from wmdistill.sim.protocols import Episode, Policy, Traffic, TrafficInput
from wmdistill.sim.rollout import rollout_worlds, start_episode

LONGEST_TTC = 5.0  # s
_MADE_UP = -1  # The place among the agents that is free in every scene.


class _Case(NamedTuple):
    """Agents are places in the pool's scene."""

    scene: Array
    responder: Array
    actor: Array
    other: Array  # Whom the responder is measured against.
    made_up: Array
    alone: Array
    script: Array
    routes: Route  # [1] for a policy, or else [0]


class Run(NamedTuple):
    """One condition of one pair, for each seed [S]. Gaps are NaN where the other is not there."""

    poses: Array  # [S, 80, A + 1, 3], of the agents there at the present, then the made-up one
    speed: Array  # [S, 80], the responder's
    gap: Array  # [S, 80]; negative in a collision
    time_to_collision: Array  # [S], the least, at constant velocities
    scene_collisions: Array  # [S], the share of all agents that collide


class Trial(NamedTuple):
    pair: Pair
    scene: Scene
    normal: Run
    forced: Run


class _Intervened(struct.PyTreeNode):
    """A `Traffic` in which, if it is `forced`, one agent follows a script."""

    traffic: Traffic
    agent: Array
    script: Array
    forced: Array

    @property
    def period(self) -> int:
        return self.traffic.period

    def init(self, roads: Roads, episode: Episode, key: Array) -> Any:
        return self.traffic.init(roads, episode, key)

    def step(self, carry: Any, inputs: TrafficInput, key: Array) -> tuple[Any, World]:
        agents, elapsed = inputs.world.agents, inputs.step - PRESENT
        # A place past the last is nobody's.
        cars = jnp.append(inputs.cars, jnp.where(self.forced, self.agent, len(agents.x)))
        carry, world = self.traffic.step(carry, inputs._replace(cars=cars), key)
        before, pose = agents.take(self.agent), self.script[elapsed + 1]
        scripted = _posed(before, pose, (pose - self.script[elapsed]) / DT)
        scripted = follow_ground(inputs.roads, inputs.scene, with_rates(before, scripted))
        moved = scripted.where(self.forced, world.agents.take(self.agent))
        return carry, world._replace(agents=world.agents.put(self.agent, moved))


def _posed(agent: Agents, pose: Array, rates: Array) -> Agents:
    x, y, heading = jnp.moveaxis(pose, -1, 0)
    cos, sin = jnp.cos(heading), jnp.sin(heading)
    return agent._replace(x=x, y=y, cos=cos, sin=sin, vx=rates[0], vy=rates[1])


def _episode(pool: Pool, case: _Case, forced: Array) -> Episode:
    """A made-up agent has been going as its script begins."""
    episode = start_episode(pool, jnp.zeros(0, int), jnp.array(PRESENT), case.scene)
    rates = (case.script[1] - case.script[0]) * jnp.array([1, 1, 0]) / DT
    poses = case.script[0] + rates * DT * jnp.arange(-PRESENT, 1)[:, None]
    there = case.made_up & (forced | ~case.alone)
    copy = _posed(episode.world.agents.take(case.actor), poses, rates)
    copy = copy._replace(acceleration=0.0, yaw_rate=0.0, valid=there)
    level = jax.lax.fori_loop(  # It may stand up or down a hill from the car that it copies.
        1, 11, functools.partial(_climb, pool.roads, case, episode), copy.z
    )
    agents = episode.history.agents.put((slice(None), _MADE_UP), copy._replace(z=level))
    driven = jnp.full(len(case.routes.x), case.responder)
    return Episode(
        case.scene, episode.step, episode.history._replace(agents=agents), driven, case.routes
    )


def _climb(roads: Roads, case: _Case, episode: Episode, tenths: Array, z: Array) -> Array:
    start = episode.world.agents.take(case.actor)
    x, y = (at + (to - at) * tenths / 10 for at, to in zip(start[:2], case.script[0], strict=False))
    return follow_ground(roads, case.scene, start._replace(x=x, y=y, z=z)).z


def _run(pool: Pool, traffic: Traffic, policy: Any, case: _Case, forced: Array, key: Array) -> Run:
    episode = _episode(pool, case, forced)
    start = episode.world.agents
    scripted = jnp.where(case.made_up, len(start.x) + _MADE_UP, case.actor)
    traffic = _Intervened(traffic, scripted, case.script, forced)
    driver = None if policy is None else PolicyDriver(policy)
    agents = rollout_worlds(pool.roads, episode, driver, traffic, HORIZON, key).agents
    responder, other = (agents.take((slice(None), own)) for own in (case.responder, case.other))
    times = np.arange(0, LONGEST_TTC, DT, dtype=np.float32)[:, None]
    coming = other._replace(
        x=other.x + (other.vx - responder.vx) * times, y=other.y + (other.vy - responder.vy) * times
    )
    soonest = jnp.where(geometry.boxes_collide(responder, coming), times, LONGEST_TTC).min()
    absent = jnp.where(start.valid[case.other], 0, jnp.nan)
    counted = start.valid.at[_MADE_UP].set(start.valid[_MADE_UP] & case.alone)
    return Run(
        poses=jnp.stack([agents.x, agents.y, agents.heading], axis=-1),
        speed=responder.speed,
        gap=geometry.box_separation(responder, other) + absent,
        time_to_collision=soonest + absent,
        scene_collisions=_collided(start._replace(valid=counted), agents).sum() / counted.sum(),
    )


def _collided(start: Agents, steps: Agents) -> Array:
    """Two that overlap from the start, as pedestrians' boxes do, are not held to it."""

    def overlaps(agents: Agents) -> Array:
        return geometry.boxes_collide(agents.take((..., None)), agents)

    ever, _ = jax.lax.scan(lambda seen, now: (seen | overlaps(now), None), overlaps(start), steps)
    return (ever & ~overlaps(start) & start.valid).any(axis=1) & start.valid


@functools.cache
def _compiled(mesh: Mesh) -> Callable[..., Run]:
    def seeds(pool: Pool, traffic: Traffic, policy: Any, *rest: Any) -> Run:
        case, forced, key, numbers = rest
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, numbers)
        return jax.vmap(functools.partial(_run, pool, traffic, policy, case, forced))(keys)

    return sharding.map_batch(seeds, mesh, shared=6)


def run_pairs(
    scenes: Sequence[Scene],
    pairs: Sequence[Pair],
    traffic: AnyTraffic,
    policy: Policy | None,
    rollouts: int,
    seed: int,
) -> Iterator[Trial]:
    """A `policy` drives the responder. Both runs are of one compiled program."""
    mesh = sharding.local_mesh(math.gcd(rollouts, jax.local_device_count()))
    numbers = jax.device_put(np.arange(rollouts), sharding.batched(mesh))
    policy = sharding.replicate(policy, mesh)
    groups = {at: list(own) for at, own in itertools.groupby(pairs, lambda pair: pair.position)}
    set_up = stages(scenes, np.array(list(groups)), traffic, mesh, spare=1)
    for group, (scene, pool, row, others) in zip(groups.values(), set_up, strict=True):
        count = scene.tracks.valid[:, PRESENT].sum()
        for pair, case in zip(group, _cases(scene, row, group, policy is not None), strict=True):
            name = f"{scene.id}/{pair.intervention}/{pair.responder}/{pair.actor}"
            key = jax.random.fold_in(jax.random.key(seed), zlib.crc32(name.encode()))
            inputs = pool, others, policy, case
            runs = [_compiled(mesh)(*inputs, forced, key, numbers) for forced in (False, True)]
            kept = np.append(np.arange(count), _MADE_UP)
            runs = [run._replace(poses=run.poses[:, :, kept]) for run in jax.device_get(runs)]
            if not all(np.isfinite(run.poses).all() for run in runs):
                raise InputError(f"in scene {scene.id}, an agent came to no finite place")
            yield Trial(pair, scene, *runs)


def _cases(scene: Scene, row: int, pairs: Sequence[Pair], routed: bool) -> Iterator[_Case]:
    own, place = vehicles(scene), scene.tracks.valid[:, PRESENT].cumsum() - 1
    # A route names signals by their places among those that the past has shown.
    mapped = scene._replace(signals=past_only(scene).signals)
    rows = [own[pair.responder].row for pair in pairs]
    routes = find_routes(mapped, rows[: len(rows) * routed])
    for number, pair in enumerate(pairs):
        responder, actor = own[pair.responder], own[pair.actor]
        script, made_up, alone = INTERVENTIONS[pair.intervention]
        yield _Case(
            np.int32(row),
            np.int32(place[responder.row]),
            np.int32(place[actor.row]),
            np.int32(_MADE_UP if alone else place[actor.row]),
            made_up,
            alone,
            np.asarray(script(responder, actor), np.float32),
            Route(*(field[number : number + 1] for field in routes)),
        )
