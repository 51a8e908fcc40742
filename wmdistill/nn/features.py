"""Observations as network inputs of about unit size. Everything is relative to the driver.

A few quantities that a network would need much data to discover are computed outright: gaps between
boxes, the closest approach, places along the route, and the cornering that it asks for.
"""

import jax
import jax.numpy as jnp
import numpy as np

from wmdistill.scene import geometry
from wmdistill.scene.agents import Agents, Array
from wmdistill.scene.map_layers import PieceKind, Pieces
from wmdistill.scene.scene import AgentKind, SignalState
from wmdistill.sim.observation import ROUTE_STATIONS, SIGHT, RouteAhead, VisibleSignals
from wmdistill.sim.protocols import Anchor
from wmdistill.sim.vehicle import REAR_AXLE

_LOOK_AHEAD = np.array([0.8, 1.4, 2.2], np.float32)  # s
_SIGNAL_COLOURS = (
    (SignalState.STOP, SignalState.ARROW_STOP),
    (SignalState.CAUTION, SignalState.ARROW_CAUTION),
    (SignalState.GO, SignalState.ARROW_GO),
    (SignalState.FLASHING_STOP, SignalState.FLASHING_CAUTION),
)


def squash(value: Array, scale: float) -> Array:
    """Linear within `scale`, and levelling off at ±2 beyond it."""
    return 2 * value / (jnp.abs(value) + scale)


def stack(*features: Array) -> Array:
    return jnp.stack([jnp.asarray(feature, jnp.float32) for feature in features], axis=-1)


def _colours(state: Array) -> list[Array]:
    return [(state == plain) | (state == other) for plain, other in _SIGNAL_COLOURS]


def _body(agents: Agents) -> list[Array]:
    return [
        agents.speed / 8,
        squash(agents.speed, 1),
        squash(agents.acceleration, 2),
        squash(agents.yaw_rate, 0.3),
        (agents.length - 4.5) / 3,
        agents.width - 2,
        agents.kind == AgentKind.PEDESTRIAN,
        agents.kind == AgentKind.CYCLIST,
    ]


def ego_features(ego: Agents) -> Array:
    return stack(*_body(ego), squash(ego.yaw_rate * ego.speed, 1))


def agent_features(ego: Agents, agents: Agents, route: RouteAhead | None) -> Array:
    time, miss = geometry.closest_approach(ego, agents, 4.0)
    closing = ego.vx - agents.vx
    gap = jnp.maximum(jnp.abs(agents.x) - (ego.length + agents.length) / 2, 0.5)

    def clearance(seconds: float) -> Array:
        later = agents._replace(
            x=agents.x - closing * seconds, y=agents.y + (agents.vy - ego.vy) * seconds
        )
        return squash(geometry.box_separation(ego, later), 2) - 1

    features = [
        *_body(agents),
        squash(agents.x, 15),
        squash(agents.y, 10),
        squash(agents.y, 2),
        agents.cos,
        agents.sin,
        squash(closing, 4),
        squash(agents.vy, 3),
        time / 2 - 1,
        squash(miss, 4) - 1,
        squash(closing / gap, 0.5),
        squash(closing * jnp.abs(closing) / (2 * gap), 2),  # The braking that would just do.
        squash(gap / (jnp.abs(ego.vx) + 1), 2) - 1,
        clearance(0.0),
        clearance(1.0),
        clearance(2.0),
    ]
    if route is not None:
        for seconds in (0.0, 2.0):
            x, y = agents.x + agents.vx * seconds, agents.y + agents.vy * seconds
            along, left = route.coordinates(x, y)
            features += [squash(along - ego.vx * seconds, 12), squash(left, 3)]
            features += [1 / (1 + (left / 2) ** 4) * route.valid]
    return stack(*features)


def piece_features(ego: Agents, pieces: Pieces) -> Array:
    along, left = geometry.to_local(pieces, 0.0, 0.0)
    # The point of each piece that is nearest to the car.
    x, y = geometry.to_world(pieces, jnp.clip(along, -pieces.length / 2, pieces.length / 2), 0.0)
    clearance = geometry.box_separation(ego, pieces.as_boxes(ego))
    shape = stack(
        squash(pieces.x, 10),
        squash(pieces.y, 6),
        squash(x, 6),
        squash(y, 3),
        squash(left, 3),
        pieces.cos,
        pieces.sin,
        squash(pieces.sin, 0.15),
        pieces.length / 5 - 1,
        squash(clearance, 1.5) - 1,
    )
    return jnp.concatenate([shape, jax.nn.one_hot(pieces.kind, len(PieceKind))], axis=-1)


def course_features(ego: Agents, pieces: Pieces) -> Array:
    """For a driver with no route: what it would take to follow each piece, and to stop at it."""
    x = pieces.x + REAR_AXLE * ego.length
    _, left = geometry.to_local(pieces, 0.0, 0.0)
    pursuit = 2 * pieces.y / (x * x + pieces.y**2 + 4)
    # The curvature with which the arc through its middle would meet it at a tangent.
    tangent = pieces.sin / (jnp.abs(x) + 3)
    unit = ego.speed**2 + 16
    return stack(
        squash(pursuit * unit, 2),
        squash(tangent * unit, 2),
        squash((pursuit - tangent) * jnp.abs(x), 0.1),
        squash(left, 0.5),
        *_stop_features(ego.speed, jnp.abs(pieces.x)),
    )


def _stop_features(speed: Array, distance: Array) -> list[Array]:
    braking = speed**2 / (2 * jnp.maximum(distance - 2, 1))
    return [2 - squash(distance, 10), squash(braking, 2)]


def signal_features(ego: Agents, signals: VisibleSignals) -> Array:
    place = [*_stop_features(ego.speed, signals.x), squash(signals.y, 3), signals.sin]
    return stack(*place, *_colours(signals.state)) * signals.valid[..., None]


def route_features(ego: Agents, route: RouteAhead) -> Array:
    reach = np.abs(ROUTE_STATIONS)
    line = [
        squash(route.y / (1 + reach / 6), 1.5),
        squash(route.sin, 0.3),
        1 - route.cos,
    ]
    signal = _stop_features(ego.speed, route.signal_distance)
    stop_sign = _stop_features(ego.speed, route.stop_sign_distance)
    rules = stack(
        1.0,
        route.speed_limit / 15,
        squash(route.speed_limit - ego.speed, 5) * (route.speed_limit > 0),
        *(feature * colour for colour in _colours(route.signal_state) for feature in signal),
        *(feature * (route.stop_sign_distance < SIGHT) for feature in stop_sign),
    )
    return jnp.concatenate([*line, _cornering(ego, route), rules]) * route.valid


def _cornering(ego: Agents, route: RouteAhead) -> Array:
    """In the head's unit: the route's own curvature ahead, and that of arcs which meet it."""
    middles = (ROUTE_STATIONS[1:] + ROUTE_STATIONS[:-1]) / 2
    distances = _LOOK_AHEAD * jnp.maximum(ego.speed, 3.0)
    curvatures = [
        route.pursuit(ego, distances),
        geometry.interpolate(distances / 2, middles, route.curvatures()),
    ]
    return 5 * jnp.tanh(jnp.concatenate(curvatures) * (ego.speed**2 + 16) / 10)


def anchor_features(ego: Agents, anchor: Anchor) -> Array:
    time = jnp.maximum(anchor.time, 1.0)
    distance = geometry.norm(anchor.x, anchor.y)
    # How much further the anchor is than a steady change of speed would carry the car.
    surplus = jnp.sign(anchor.x) * distance - (ego.speed + anchor.speed) / 2 * anchor.time
    bearing = anchor.y / (distance + 2)
    turning = (ego.speed**2 + 16) / (distance + 3)  # From an angle to the head's unit of curvature.
    features = stack(
        1.0,
        anchor.time / 3,
        squash(anchor.time, 1),
        squash(anchor.x, 20),
        squash(anchor.y, 10),
        squash(anchor.y, 1),
        anchor.cos,
        anchor.sin,
        anchor.speed / 8,
        squash(anchor.speed, 1),
        squash(distance, 1),
        squash(surplus, 10),
        2 * squash(6 * surplus / time**2, 6),
        2 * squash((anchor.speed - ego.speed) / time, 4),
        3 * bearing,
        2 * squash(2 * bearing * turning, 4),
        2 * squash((6 * bearing - 2 * anchor.sin) * turning, 4),
    )
    return features * anchor.valid
