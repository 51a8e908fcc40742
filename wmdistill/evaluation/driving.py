"""The driving benchmark: which episodes there are, and what happens in each."""

import functools
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from wmdistill import sharding
from wmdistill.scene import geometry
from wmdistill.scene.agents import Agents, Array
from wmdistill.scene.gathering import take
from wmdistill.scene.pool import IndexedScene, Pool
from wmdistill.scene.scene import DT, HORIZON, PRESENT, STEPS, SignalState
from wmdistill.sim.contacts import Contacts, Watchlist, check_contacts
from wmdistill.sim.drivers import Driver
from wmdistill.sim.observation import locate_on_route
from wmdistill.sim.protocols import Episode, Traffic
from wmdistill.sim.rollout import Transition, rollout, sidestep, start_episode, with_cars

_OFF_ROUTE = 3.0  # Metres from both the route's centre line and the logged path.
_SMOOTHING = 5  # Steps over which speeds, and then accelerations, are differenced.
_DISPLACEMENT = np.array([0.5, 0.05], np.float32)  # m, rad
EPISODES_PER_DEVICE = 32
_FEW_EPISODES = 160


class Episodes(NamedTuple):
    """The benchmark's episodes [E] in one pool."""

    car: np.ndarray  # Which of the pool's cars.
    scenario_id: np.ndarray
    track_id: np.ndarray
    track_name: np.ndarray
    origin: np.ndarray  # [E, 3]

    def tags(self) -> np.ndarray:
        """A number for each, wherever it stands in whichever pool."""
        names = zip(self.scenario_id, self.track_id, strict=True)
        return np.array([zlib.crc32(f"{s}/{t}".encode()) for s, t in names], np.uint32)


class Outcome(NamedTuple):
    """One episode, or many stacked."""

    x: Array  # [80], from the scene's origin
    y: Array
    heading: Array
    collision: Array
    struck_from_behind: Array  # The first collision was of this kind.
    off_road: Array
    off_route: Array
    red_light: Array
    reached: Array  # Metres along the logged path.
    path_length: Array
    ade: Array
    acceleration: Array  # [76], its size along the heading
    jerk: Array  # [71]

    @property
    def failed(self) -> Array:
        return self.collision | self.off_road


def find_episodes(scenes: Sequence[IndexedScene]) -> Episodes:
    chosen = np.concatenate([s.is_episode[s.cars] for s in scenes])
    counts = [len(s.cars) for s in scenes]
    return Episodes(
        car=np.flatnonzero(chosen).astype(np.int32),
        scenario_id=np.repeat([s.id for s in scenes], counts)[chosen],
        track_id=np.concatenate([s.track_ids[s.cars] for s in scenes])[chosen],
        track_name=np.concatenate([s.track_names[s.cars] for s in scenes])[chosen],
        origin=np.repeat([s.origin for s in scenes], counts, axis=0)[chosen],
    )


class _Step(NamedTuple):
    car: Agents
    contacts: Contacts
    off_route: Array
    red_light: Array
    reached: Array


def _displace(pool: Pool, episode: Episode, key: Array) -> Episode:
    """To a random side, or to the other where the car would begin in contact with something."""
    agents, own = episode.world.agents, episode.driven[0]
    left, turn = _DISPLACEMENT * jax.random.rademacher(key, (2,))
    drawn = sidestep(agents.take(own), left, turn)
    watchlist = Watchlist.of(episode.history)
    _, contacts = check_contacts(pool.roads, episode.scene, agents, own, drawn, watchlist)
    side = jnp.where(contacts.collision | contacts.off_road, -1, 1)
    return with_cars(episode, sidestep(agents.take(episode.driven), side * left, side * turn))


def begin_episode(pool: Pool, car: Array, key: Array, displaced: bool) -> tuple[Episode, Array]:
    """Also the key for its rollout."""
    episode = start_episode(pool, car[None], jnp.array(PRESENT))
    if not displaced:
        return episode, key
    key, start_key = jax.random.split(key)
    return _displace(pool, episode, start_key), key


def drive_episode(
    pool: Pool, driver: Driver, traffic: Traffic, car: Array, key: Array, displaced: bool = False
) -> Outcome:
    episode, key = begin_episode(pool, car, key, displaced)
    logged = pool.log.state(episode.scene, episode.driven[0], jnp.arange(STEPS))
    path = logged.take(slice(PRESENT, None))
    dx, dy = jnp.diff(path.x), jnp.diff(path.y)
    lengths = geometry.norm(dx, dy)
    stations = jnp.cumsum(lengths) - lengths

    def record(watchlist: Watchlist, step: Transition) -> tuple[Watchlist, _Step]:
        seat, moved = step.seat, step.moved
        nearest = geometry.nearest((logged.x - moved.x) ** 2 + (logged.y - moved.y) ** 2)
        box = moved._replace(z=logged.z[nearest])
        watchlist, contacts = check_contacts(
            pool.roads, seat.scene, step.after.agents, seat.agent, box, watchlist
        )
        x, y = moved.x - path.x[:-1], moved.y - path.y[:-1]
        share = jnp.clip((x * dx + y * dy) / lengths**2, 0, 1)
        from_path = geometry.norm(x - share * dx, y - share * dy)
        reached = (stations + share * lengths)[geometry.nearest(from_path)]
        before, _ = locate_on_route(step.route, seat.car)
        after, aside = locate_on_route(step.route, moved)
        on_route = step.route.valid & (jnp.abs(aside) <= _OFF_ROUTE)
        state, line = step.before.signals[step.route.signal], step.route.signal_station
        red = (state == SignalState.STOP) | (state == SignalState.ARROW_STOP)
        ran_red = on_route & (red & (before < line) & (after >= line)).any()
        off_route = ~on_route & (from_path.min() > _OFF_ROUTE)
        return watchlist, _Step(moved, contacts, off_route, ran_red, reached)

    watchlist = Watchlist.of(episode.history)
    kept = rollout(pool.roads, episode, driver, traffic, HORIZON, key, record, watchlist)
    steps = take(kept, 0)
    cars, contacts, goal = steps.car, steps.contacts, path.take(slice(1, None))
    acceleration = _rate(jnp.append(path.speed[0], cars.speed))
    return Outcome(
        x=cars.x,
        y=cars.y,
        heading=cars.heading,
        collision=contacts.collision.any(),
        struck_from_behind=contacts.struck_from_behind[contacts.collision.argmax()],
        off_road=contacts.off_road.any(),
        off_route=steps.off_route.any(),
        red_light=steps.red_light.any(),
        reached=steps.reached.max(),
        path_length=lengths.sum(),
        ade=jnp.hypot(cars.x - goal.x, cars.y - goal.y).mean(),
        acceleration=jnp.abs(acceleration),
        jerk=jnp.abs(_rate(acceleration)),
    )


drive_displaced = functools.partial(drive_episode, displaced=True)


def _rate(values: Array) -> Array:
    return (values[_SMOOTHING:] - values[:-_SMOOTHING]) / (_SMOOTHING * DT)


@functools.cache
def _keyed(episode_function: Callable[..., Any]) -> Callable[..., Any]:
    def one(
        pool: Pool, driver: Driver, traffic: Traffic, key: Array, car: Array, tag: Array
    ) -> Any:
        return episode_function(pool, driver, traffic, car, jax.random.fold_in(key, tag))

    return one


def run_episodes(
    mesh: Mesh,
    pool: Pool,
    cars: np.ndarray,
    driver: Driver,
    traffic: Traffic,
    seed: int = 0,
    episode_function: Callable[..., Any] = drive_episode,
    tags: np.ndarray | None = None,
    brief: bool | None = None,
) -> Any:
    """The stacked results of `cars`. Each draws its key from its tag, by default its number."""
    shared = pool, driver, traffic, jax.random.key(seed)
    entries = cars, (cars if tags is None else tags).astype(np.uint32)
    brief = len(cars) <= _FEW_EPISODES if brief is None else brief
    function = _keyed(episode_function)
    return sharding.map_entries(function, mesh, shared, entries, EPISODES_PER_DEVICE, brief)
