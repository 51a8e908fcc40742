"""The one closed loop. Training, evaluation and benchmarks differ only in what they record."""

from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from wmdistill.fusion import materialised
from wmdistill.scene import geometry
from wmdistill.scene.agents import Agents, Array
from wmdistill.scene.gathering import take
from wmdistill.scene.log import World
from wmdistill.scene.pool import Pool, Roads
from wmdistill.scene.routes import Route
from wmdistill.scene.scene import PRESENT
from wmdistill.sim.drivers import Driver, Seat
from wmdistill.sim.observation import observe
from wmdistill.sim.protocols import Episode, Traffic, TrafficInput


class Transition(NamedTuple):
    """One step of one driven car."""

    seat: Seat
    route: Route
    before: World
    after: World
    moved: Agents  # The car after the step.


# (memory, transition) -> (memory, what to keep), for one car.
type Recorder = Callable[[Any, Transition], tuple[Any, Any]]


def start_episode(pool: Pool, cars: Array, step: Array, scene: Array | None = None) -> Episode:
    """The logged state at `step`, with `cars` [N] of the pool, all of one scene, to be driven.

    With no cars, `scene` says which.
    """
    chex.assert_rank([cars, step], [1, 0])
    chosen = take(pool.cars, cars)
    scene, steps = chosen.scene[0] if scene is None else scene, step + jnp.arange(-PRESENT, 0)
    past = jax.vmap(pool.log.world, (None, 0))(scene, steps)
    agents = past.agents._replace(valid=past.agents.valid & (steps >= 0)[:, None])
    history = _ending_with(past._replace(agents=agents), pool.log.world(scene, step))
    return Episode(scene, step, history, chosen.agent, chosen.route)


def _ending_with(past: World, now: World) -> World:
    """Joined so, a past that nobody reads is never gathered."""
    history: World = jax.tree.map(lambda old, new: jnp.concatenate([old, new[None]]), past, now)
    return history


def with_cars(episode: Episode, cars: Agents) -> Episode:
    """The episode with its driven cars [N] starting elsewhere."""
    past, now = take(episode.history, slice(-1)), episode.world
    now = now._replace(agents=now.agents.put(episode.driven, cars))
    return episode._replace(history=_ending_with(past, now))


def sidestep(car: Agents, left: Array, turn: Array) -> Agents:
    """The car moved `left` metres sideways, and turned by `turn` radians."""
    vx, vy = geometry.rotate(jnp.cos(turn), jnp.sin(turn), car.vx, car.vy)
    return geometry.moved(car, 0.0, left, turn)._replace(vx=vx, vy=vy)


def rollout(
    roads: Roads,
    episode: Episode,
    driver: Driver,
    traffic: Traffic,
    steps: int,
    key: Array,
    record: Recorder,
    memory: Any = (),
) -> Any:
    """Runs one episode, and returns what `record` kept as [N, steps, ...].

    `memory` is the recorder's first, the same for each car.
    """
    kept, _ = _run(roads, episode, driver, traffic, steps, key, record, memory)
    return jax.tree.map(lambda field: jnp.swapaxes(field, 0, 1), kept)


def rollout_worlds(
    roads: Roads, episode: Episode, driver: Driver | None, traffic: Traffic, steps: int, key: Array
) -> World:
    """The world after each step. An episode with no driven car needs no driver."""
    parts = roads, episode, driver or _Nobody(), traffic
    return _run(*parts, steps, key, lambda *_: ((), ()), ())[1]


class _Nobody:
    def init(self, car: Agents, key: Array) -> Any:
        return ()

    def step(self, carry: Any, seat: Seat, key: Array) -> tuple[Any, Agents]:
        return carry, seat.car


def _run(
    roads: Roads,
    episode: Episode,
    driver: Driver,
    traffic: Traffic,
    steps: int,
    key: Array,
    record: Recorder,
    memory: Any,
) -> tuple[Any, World]:
    """The compiler drops whichever of the two results is not used."""
    start, driven, count = episode.world, episode.driven, len(episode.driven)
    driver_key, traffic_key, step_key = jax.random.split(key, 3)

    def tick(carry: Any, elapsed: Array) -> tuple[Any, Any]:
        world, driver_carry, traffic_carry, memories = carry
        step = episode.step + elapsed
        keys = jax.random.split(jax.random.fold_in(step_key, elapsed), count + 1)

        def seat(agent: Array, car: Agents, observation: Any) -> Seat:
            return Seat(roads, episode.scene, agent, step, elapsed, car, observation)

        views = jax.vmap(lambda agent, route: observe(roads, episode.scene, world, agent, route))(
            driven, episode.routes
        )
        seats = (driven, world.agents.take(driven), views)
        driver_carry, moved = jax.vmap(lambda own, s, k: driver.step(own, seat(*s), k))(
            driver_carry, seats, keys[1:]
        )
        moved = materialised(moved)
        replan = elapsed % traffic.period == 0
        inputs = TrafficInput(roads, episode.scene, step, world, driven, replan)
        traffic_carry, after = traffic.step(traffic_carry, inputs, keys[0])
        after = after._replace(agents=after.agents.put(driven, moved))
        memories, kept = jax.vmap(
            lambda own, s, route, car: record(own, Transition(seat(*s), route, world, after, car))
        )(memories, seats, episode.routes, moved)
        return (after, driver_carry, traffic_carry, memories), (kept, after)

    carry = (
        start,
        jax.vmap(driver.init)(start.agents.take(driven), jax.random.split(driver_key, count)),
        traffic.init(roads, episode, traffic_key),
        jax.vmap(lambda: memory, axis_size=count)(),
    )
    return jax.lax.scan(tick, carry, jnp.arange(steps))[1]
