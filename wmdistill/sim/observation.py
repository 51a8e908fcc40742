"""What one driver sees, in its own frame: x ahead, y to the left, SI units."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wmdistill.fusion import materialised
from wmdistill.scene import geometry
from wmdistill.scene.agents import Agents, Array
from wmdistill.scene.gathering import take
from wmdistill.scene.log import World
from wmdistill.scene.map_layers import EDGES, LANES, MARKINGS, Pieces
from wmdistill.scene.pool import Pool, Roads, StopLines, pool_around
from wmdistill.scene.routes import ROUTE_SPACING, Route
from wmdistill.scene.scene import PRESENT, Scene
from wmdistill.sim.vehicle import REAR_AXLE

VISIBLE_AGENTS = 16
VISIBLE_SIGNALS = 3
SIGHT = 100.0  # m, for agents, signals and stops
# Metres along the route from the point beside the car.
ROUTE_STATIONS = np.array(
    [-12, -4, 0, 2.5, 5, 7.5, 10, 13, 16, 20, 25, 31, 38, 47, 60, 80], np.float32
)


class VisibleSignals(NamedTuple):
    """Stop lines, facing along their lanes."""

    x: Array
    y: Array
    z: Array
    cos: Array
    sin: Array
    state: Array  # SignalState
    valid: Array


class RouteAhead(NamedTuple):
    """The route's centre line at ROUTE_STATIONS, and the next stops along it."""

    x: Array
    y: Array
    cos: Array
    sin: Array
    speed_limit: Array  # Beside the car; 0 where unknown.
    signal_distance: Array  # From the car's centre; SIGHT where there is none.
    signal_state: Array
    stop_sign_distance: Array
    valid: Array

    def coordinates(self, x: Array, y: Array) -> tuple[Array, Array]:
        """How far points [N] are along the route from the car, and to its left."""
        nearest = geometry.nearest((x[:, None] - self.x) ** 2 + (y[:, None] - self.y) ** 2)
        along, left = geometry.to_local(_route_points(self, nearest), x, y)
        return jnp.asarray(ROUTE_STATIONS)[nearest] + along, left

    def curvatures(self) -> Array:
        """Between each station and the next."""
        turns = self.sin[1:] * self.cos[:-1] - self.cos[1:] * self.sin[:-1]
        return turns / np.diff(ROUTE_STATIONS)

    def pursuit(self, ego: Agents, distances: Array) -> Array:
        """The curvatures of the arcs on which the car would meet the route so far ahead."""
        ahead = ROUTE_STATIONS > 0
        x, y = self.x[ahead] + REAR_AXLE * ego.length, self.y[ahead]
        return geometry.interpolate(distances, ROUTE_STATIONS[ahead], 2 * y / (x * x + y * y + 1))


class Observation(NamedTuple):
    """Entries that are not `valid` hold zeros."""

    ego: Agents
    agents: Agents  # [16]
    pieces: Pieces  # [32]: 12 of lanes, 12 of road edges, 8 of markings
    signals: VisibleSignals  # [3]
    route: RouteAhead | None  # The world model plans without one.


def observe(
    roads: Roads, scene: Array, world: World, agent: Array, route: Route | None = None
) -> Observation:
    ego = materialised(world.agents.take(agent))
    observation = Observation(
        ego=geometry.agents_to_local(ego, ego),
        agents=_nearby_agents(world.agents, agent, ego),
        pieces=_nearby_pieces(roads, scene, ego),
        signals=facing_signals(*roads.stop_lines(scene), world.signals, ego),
        route=None if route is None else _route_ahead(route, world.signals, ego),
    )
    return materialised(observation)


def observe_scene(scene: Scene, track_id: int, step: int = PRESENT) -> Observation:
    """What the driver of one logged track sees at one step."""
    observation: Observation = _observe_first_car(pool_around(scene, track_id, step), step)
    return observation


@jax.jit
def _observe_first_car(pool: Pool, step: Array) -> Observation:
    scene, agent, route = take(pool.cars, 0)
    return observe(pool.roads, scene, pool.log.world(scene, step), agent, route)


def masked(entries: Any, valid: Array) -> Any:
    entries = entries._replace(valid=valid)
    return jax.tree.map(lambda field: jnp.where(valid, field, jnp.zeros_like(field)), entries)


def on_level(local: Any) -> Array:
    """Allows for slopes, and still hides what passes overhead or below."""
    return jnp.abs(local.z) < geometry.LEVEL_HEIGHT + 0.1 * geometry.norm(local.x, local.y)


def remoteness(ego: Agents, agents: Agents) -> tuple[Array, Array]:
    """The distance now, and a rank under which a fast approach beats a nearer parked car."""
    distance = geometry.norm(agents.x - ego.x, agents.y - ego.y)
    return distance, geometry.closest_approach(ego, agents, 4.0)[1] + 0.4 * distance


def rank_agents(agents: Agents, own: Array) -> tuple[Array, Array]:
    """Scores, -inf for an empty place, and the agents that a driver sees, most pressing first."""
    distance, rank = remoteness(agents.take(own), agents)
    others = agents.valid & (jnp.arange(distance.shape[0]) != own) & (distance < SIGHT)
    return jax.lax.top_k(jnp.where(others, -rank, -jnp.inf), VISIBLE_AGENTS)


def _nearby_agents(agents: Agents, own: Array, ego: Agents) -> Agents:
    score, chosen = rank_agents(agents, own)
    local = geometry.agents_to_local(ego, materialised(agents.take(chosen)))
    return masked(local, (score > -jnp.inf) & on_level(local))


def view_centre(ego: Agents) -> tuple[Array, Array]:
    """Where the car will be in a moment."""
    return geometry.to_world(ego, 2 + 0.6 * jnp.clip(ego.speed, 0, 20), 0.0)


def _nearby_pieces(roads: Roads, scene: Array, ego: Agents) -> Pieces:
    x, y = view_centre(ego)
    layers = [layer.nearest(scene, x, y) for layer in (roads.lanes, roads.edges, roads.markings)]
    local = geometry.pose_to_local(ego, jax.tree.map(lambda *f: jnp.concatenate(f), *layers))
    return masked(local, local.valid & on_level(local))


def facing_signals(lines: StopLines, listed: Array, states: Array, ego: Agents) -> VisibleSignals:
    local = geometry.pose_to_local(ego, VisibleSignals._make([*lines, states, listed]))
    facing = (local.cos > 0.3) & (local.x > -10) & (local.x < SIGHT) & (jnp.abs(local.y) < 30)
    rank = jnp.abs(local.x) + 5 * jnp.abs(local.y)
    # A signal whose state is unknown stays hidden: it may be listed only because it is seen later.
    usable = listed & facing & on_level(local) & (states > 0)
    score, chosen = jax.lax.top_k(jnp.where(usable, -rank, -jnp.inf), VISIBLE_SIGNALS)
    return masked(take(local, chosen), score > -jnp.inf)


def locate_on_route(route: Route, car: Agents) -> tuple[Array, Array]:
    """How far along the route a car is, and how far to its left."""
    misalignment = 1 - (route.cos * car.cos + route.sin * car.sin)
    nearest = geometry.nearest((route.x - car.x) ** 2 + (route.y - car.y) ** 2 + 25 * misalignment)
    along, left = geometry.to_local(_route_points(route, nearest), car.x, car.y)
    return nearest * ROUTE_SPACING + along, left


def _route_points(route: Route | RouteAhead, index: Array) -> Any:
    x, y, cos, sin = take((route.x, route.y, route.cos, route.sin), index)
    return route._replace(x=x, y=y, cos=cos, sin=sin)


def _route_ahead(route: Route, signals: Array, ego: Agents) -> RouteAhead:
    station, _ = locate_on_route(route, ego)
    place = (station + ROUTE_STATIONS) / ROUTE_SPACING
    index = jnp.clip(place, 0, route.x.shape[0] - 2).astype(jnp.int32)
    before, after = _route_points(route, index), _route_points(route, index + 1)
    share = place - index
    x, y = geometry.to_local(
        ego, before.x + share * (after.x - before.x), before.y + share * (after.y - before.y)
    )
    share = jnp.clip(share, 0, 1)
    cos, sin = geometry.vector_to_local(
        ego,
        before.cos + share * (after.cos - before.cos),
        before.sin + share * (after.sin - before.sin),
    )

    def next_stop(stations: Array, shown: Array | bool) -> tuple[Array, Array]:
        distance = jnp.where(shown & (stations > station), stations - station, SIGHT)
        return jnp.minimum(distance.min(), SIGHT), distance.argmin()

    states = signals[route.signal]
    signal_distance, first = next_stop(route.signal_station, states > 0)
    ahead = RouteAhead(
        x=x,
        y=y,
        cos=cos,
        sin=sin,
        speed_limit=route.speed_limit[index[np.searchsorted(ROUTE_STATIONS, 0)]],
        signal_distance=signal_distance,
        signal_state=states[first] * (signal_distance < SIGHT),
        stop_sign_distance=next_stop(route.stop_sign_station, True)[0],
        valid=route.valid,
    )
    return masked(ahead, route.valid)


_LEFTWARD_FIELDS = {"y", "sin", "vy", "yaw_rate", "heading", "curvature"}


def mirror(tree: Any, sign: Array) -> Any:
    """Swaps left and right where `sign` is -1, in observations, anchors and targets alike."""

    def flip(path: Any, field: Array) -> Array:
        return field * sign if path[-1].name in _LEFTWARD_FIELDS else field

    return jax.tree.map_with_path(flip, tree)


def blank_observation() -> Observation:
    """An observation of nothing, with the shapes and types of every real one."""

    def blank(kind: Any, *shape: int) -> Any:
        types = {"valid": bool, "kind": np.int8, "state": np.int8, "signal_state": np.int8}
        return kind(*(np.zeros(shape, types.get(name, np.float32)) for name in kind._fields))

    line = {name: np.zeros_like(ROUTE_STATIONS) for name in ("x", "y", "cos", "sin")}
    return Observation(
        ego=blank(Agents),
        agents=blank(Agents, VISIBLE_AGENTS),
        pieces=blank(Pieces, LANES.visible + EDGES.visible + MARKINGS.visible),
        signals=blank(VisibleSignals, VISIBLE_SIGNALS),
        route=blank(RouteAhead)._replace(**line),
    )
