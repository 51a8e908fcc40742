"""Rule-based traffic: the intelligent driver model along each vehicle's route."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from wmdistill.scene.agents import Agents, Array
from wmdistill.scene.car_following import Temper
from wmdistill.scene.gathering import take
from wmdistill.scene.log import Log, World
from wmdistill.scene.pool import Cars, Pool, Roads
from wmdistill.scene.ragged import Rows
from wmdistill.scene.routes import Route
from wmdistill.scene.scene import SignalState
from wmdistill.sim import vehicle
from wmdistill.sim.drivers import follow_ground
from wmdistill.sim.observation import ROUTE_STATIONS, SIGHT, Observation, RouteAhead, observe
from wmdistill.sim.protocols import Episode, TrafficInput
from wmdistill.sim.traffic import background
from wmdistill.sim.vehicle import Action

_TEMPER = Temper()
_DEFAULT_LIMIT = 11.0  # m/s, where the map gives none
_CORNERING = 2.5  # m/s²
_AT_STOP_SIGN = 1.5  # m/s
_HERE = int(np.searchsorted(ROUTE_STATIONS, 0))


def idm_action(observation: Observation) -> Action:
    ego, route = observation.ego, observation.route
    assert route is not None
    caution = jnp.maximum(_caution_for_agents(observation, route), _caution_for_signal(ego, route))
    free = _TEMPER.free_road(ego.speed, _wanted_speed(route))
    curvature = route.pursuit(ego, jnp.maximum(0.9 * ego.speed, 4.0))
    return Action(jnp.maximum(free, -_TEMPER.braking) - caution, curvature)


def _wanted_speed(route: RouteAhead) -> Array:
    in_bend = _CORNERING / (jnp.abs(route.curvatures()[_HERE:]) + 1e-4)
    # The squared speeds from which gentle braking reaches each bend's speed, or the sign's.
    squared = jnp.append(
        in_bend + _TEMPER.braking * ROUTE_STATIONS[_HERE:-1],
        _AT_STOP_SIGN**2
        + jnp.where(route.stop_sign_distance < SIGHT, _TEMPER.braking, 1e3)
        * jnp.maximum(route.stop_sign_distance - 4, 0),
    )
    limit = jnp.where(route.speed_limit > 0, route.speed_limit, _DEFAULT_LIMIT)
    return jnp.minimum(limit, jnp.sqrt(squared.min()))


def _caution_for_agents(observation: Observation, route: RouteAhead) -> Array:
    """For whoever is on the route ahead, or will be within a second."""
    ego, agents = observation.ego, observation.agents
    along, left = route.coordinates(agents.x, agents.y)
    along_later, left_later = route.coordinates(agents.x + agents.vx, agents.y + agents.vy)
    room = (ego.width + agents.width) / 2 + 0.2
    in_the_way = (jnp.minimum(jnp.abs(left), jnp.abs(left_later)) < room) | (left * left_later < 0)
    gap = along - (ego.length + agents.length) / 2
    caution = _TEMPER.caution(ego.speed, gap, jnp.maximum(along_later - along, 0))
    return jnp.where(agents.valid & in_the_way & (along > ego.length / 2), caution, 0).max()


def _caution_for_signal(ego: Agents, route: RouteAhead) -> Array:
    gap, state = route.signal_distance - ego.length / 2, route.signal_state
    red = (state == SignalState.STOP) | (state == SignalState.ARROW_STOP)
    amber = (state == SignalState.CAUTION) | (state == SignalState.ARROW_CAUTION)
    # A driver goes on who could not stop in comfort at amber, or at all at red.
    braking = jnp.where(red, vehicle.MAX_BRAKING, _TEMPER.braking)
    stops = (red | amber) & (ego.speed**2 < 2 * braking * route.signal_distance)
    return stops * _TEMPER.caution(ego.speed, gap + 1, 0.0)


class _Fleet(NamedTuple):
    agents: Array  # [C]; past the end of the world's agents, for an empty place
    routes: Route
    taken_over: Array


class IdmTraffic(struct.PyTreeNode):
    """A `Traffic`. Each moving vehicle follows its route from the moment that it is on it.

    The log says who is there, and moves everyone else: walkers, and vehicles off the lanes. Without
    one, those keep their velocity.
    """

    cars: Cars
    car_rows: Rows
    log: Log | None
    period = 1

    @classmethod
    def among_logged(cls, pool: Pool) -> IdmTraffic:
        return cls(pool.cars, pool.car_rows, pool.log)

    def init(self, roads: Roads, episode: Episode, key: Array) -> _Fleet:
        rows = self.car_rows
        places = rows.start[episode.scene] + jnp.arange(rows.width)
        cars = take(self.cars, places)
        agents = jnp.where(rows.mask(episode.scene), cars.agent, len(episode.world.agents.x))
        return _Fleet(agents, cars.route, jnp.zeros(rows.width, bool))

    def step(self, carry: _Fleet, inputs: TrafficInput, key: Array) -> tuple[Any, World]:
        def move(agent: Array, route: Route, taken_over: Array) -> tuple[Agents, Array]:
            seen = observe(inputs.roads, inputs.scene, inputs.world, agent, route)
            assert seen.route is not None
            on_route = (jnp.abs(seen.route.y[_HERE]) < 1.2) & (seen.route.cos[_HERE] > 0.9)
            car = inputs.world.agents.take(agent)
            moved = follow_ground(
                inputs.roads, inputs.scene, vehicle.advance(car, idm_action(seen))
            )
            return moved, car.valid & (taken_over | on_route)

        moved, taken_over = jax.vmap(move)(*carry)
        world = background(self.log, inputs, key)
        logged = world.agents.take(carry.agents)
        moved = moved.where(taken_over & logged.valid, logged)
        world = world._replace(agents=world.agents.put(carry.agents, moved))
        return carry._replace(taken_over=taken_over), world
