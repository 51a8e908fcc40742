"""Routes: the whole lanes that a car is to take, as a navigation system would give them.

The log only chooses among lanes. Every coordinate comes from the map, so a route says nothing
about the logged timing or place in the lane, nor where a lane change was made or the log ends.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wmdistill.scene import polylines
from wmdistill.scene.agents import Array
from wmdistill.scene.lane_graph import PATH_SAMPLES, LaneGraph
from wmdistill.scene.scene import Scene

ROUTE_POINTS = 192
ROUTE_SPACING = 2.5
_BEHIND = 15.0  # Of route kept behind the place where the car is first seen.
_STOPS = 8
_BESIDE = 6.0  # Lanes nearer than this, and parallel, allow a lane change.
NO_STOP = 1e4


class Route(NamedTuple):
    """A centre line [ROUTE_POINTS] and the first stops [8] along it."""

    x: Array
    y: Array
    z: Array
    cos: Array
    sin: Array
    speed_limit: Array
    signal: Array  # Which of the scene's signals.
    signal_station: Array  # Metres from the first point; NO_STOP where there is none.
    stop_sign_station: Array
    valid: Array  # False for a car that follows no lane.


def find_routes(scene: Scene, agents: Sequence[int] | np.ndarray) -> Route:
    """The routes of the given tracks, stacked."""
    graph = LaneGraph(scene.road_map)
    paths = np.zeros((len(agents), PATH_SAMPLES, 5))
    for path, agent in zip(paths, agents, strict=True):
        path[:] = _logged_path(scene, agent)
    line = np.zeros((len(agents), ROUTE_POINTS), np.float32)
    stops = np.full((len(agents), _STOPS), NO_STOP, np.float32)
    routes = Route._make(
        [line.copy() for _ in range(6)]
        + [np.zeros_like(stops, np.int32), stops, stops.copy(), np.zeros(len(agents), bool)]
    )
    for row, chains in enumerate(graph.match(paths[..., :3], paths[..., 3:])):
        if chains:
            route = _sample(scene, graph, _follow(graph, chains), paths[row, 0])
            for field, value in zip(routes, route, strict=True):
                field[row] = value
    return routes


def _logged_path(scene: Scene, agent: int) -> np.ndarray:
    """Positions and directions at equal distances, which takes the timing out."""
    valid = scene.tracks.valid[agent]
    position, heading = scene.tracks.position[agent, valid], scene.tracks.heading[agent, valid]
    stations = polylines.arc_lengths(position)
    values = np.column_stack([position, np.cos(heading), np.sin(heading)])
    return polylines.interpolate(np.linspace(0, stations[-1], PATH_SAMPLES), stations, values)


def _follow(graph: LaneGraph, chains: list[list[int]]) -> np.ndarray:
    """The lane segments of a route. Each lane change is put as early as the map allows."""
    chains = [*chains[:-1], _extend(graph, chains[-1])]
    route = graph.segments_of(chains[0])
    for chain in chains[1:]:
        route = _change_lanes(graph, route, chain)
    return route


def _extend(graph: LaneGraph, chain: list[int]) -> list[int]:
    """Carries on by the straightest lanes, to the end of the map or of any route's length."""
    chain, added = list(chain), 0.0
    while added < ROUTE_POINTS * ROUTE_SPACING:
        options = [lane for lane in graph.successors[chain[-1]] if lane not in chain]
        if not options:
            break
        chain.append(min(options, key=graph.turn.__getitem__))
        added += graph.length[chain[-1]]
    return chain


def _change_lanes(graph: LaneGraph, route: np.ndarray, chain: list[int]) -> np.ndarray:
    segments, chain = graph.segments, list(chain)

    def alongside(own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each segment, the nearest on the route so far, and how far: inf if not parallel."""
        fraction, distance = polylines.project(
            segments.middle[own, None], segments.start[route], segments.end[route]
        )
        nearest, rows = distance.argmin(axis=1), np.arange(len(own))
        parallel = (graph.direction[own] * graph.direction[route[nearest]]).sum(axis=1) > 0.7
        past_end = (nearest == len(route) - 1) & (fraction[rows, nearest] == 1)
        return nearest, np.where(parallel & ~past_end, distance[rows, nearest], np.inf)

    def gap_at_end(lane: int) -> float:
        return float(alongside(graph.segments_of([lane])[-3:])[1].min(initial=np.inf))

    # The new lane is traced back for as long as it runs beside the old one.
    while alongside(graph.segments_of(chain)[:1])[1][0] < _BESIDE:
        taken = {*chain, *segments.feature[route].tolist()}
        options = [lane for lane in graph.predecessors[chain[0]] if lane not in taken]
        if not options or gap_at_end(best := min(options, key=gap_at_end)) >= _BESIDE:
            break
        chain.insert(0, best)
    target = graph.segments_of(chain)
    nearest, distance = alongside(target)
    if (distance < _BESIDE).any():
        join = int(np.argmax(distance < _BESIDE))
        return np.concatenate([route[: nearest[join]], target[join:]])
    # The car crossed ground without lanes: join the two where they come closest.
    gaps = polylines.planar_length(segments.middle[route, None] - segments.middle[target])
    leave, join = divmod(int(gaps.argmin()), len(target))
    return np.concatenate([route[: leave + 1], target[join:]])


def _sample(scene: Scene, graph: LaneGraph, route: np.ndarray, first_pose: np.ndarray) -> Route:
    segments, direction = graph.segments.take(route), graph.direction[route]
    ends = np.cumsum(segments.length)
    begins = ends - segments.length

    def station_of(point: np.ndarray, penalty: np.ndarray) -> float:
        fraction, distance = polylines.project(point, segments.start, segments.end)
        nearest = np.argmin(distance + penalty)
        return float(begins[nearest] + fraction[nearest] * segments.length[nearest])

    first = station_of(first_pose[:3], 4 * polylines.planar_length(direction - first_pose[3:]))
    origin = np.floor((first - _BEHIND) / ROUTE_SPACING) * ROUTE_SPACING
    stations = origin + ROUTE_SPACING * np.arange(ROUTE_POINTS)
    # Stations beyond either end go straight on.
    on = np.minimum(np.searchsorted(ends, stations), len(route) - 1)
    x, y = (segments.start[on, :2] + direction[on] * (stations - begins[on])[:, None]).T
    middles = (begins + ends) / 2
    tangent = polylines.interpolate(stations, middles, direction)
    cos, sin = tangent.T / np.maximum(polylines.planar_length(tangent), 1e-6)

    signals = np.flatnonzero((scene.signals.lane[:, None] == segments.feature).any(axis=1))
    signal_stations = [
        station_of(scene.signals.stop_point[signal], 1e3 * (segments.feature != lane))
        for signal, lane in zip(signals, scene.signals.lane[signals], strict=True)
    ]
    # A stop sign governs the lanes that begin at its line.
    entering = np.diff(segments.feature, prepend=-1) != 0
    governed = (segments.feature[:, None] == scene.road_map.stop_sign_lanes[:, 1]).any(axis=1)
    stop_signs = begins[entering & governed]
    order, signal_station = _first_stops(np.array(signal_stations) - origin)
    return Route(
        x=x,
        y=y,
        z=np.interp(stations, middles, segments.middle[:, 2]),
        cos=cos,
        sin=sin,
        speed_limit=scene.road_map.speed_limit[segments.feature[on]],
        signal=np.append(signals, np.zeros(_STOPS, int))[order],
        signal_station=signal_station,
        stop_sign_station=_first_stops(stop_signs - origin)[1],
        valid=True,
    )


def _first_stops(stations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    padded = np.append(np.where(stations >= 0, stations, NO_STOP), np.full(_STOPS, NO_STOP))
    order = np.argsort(padded, kind="stable")[:_STOPS]
    return order, padded[order]
