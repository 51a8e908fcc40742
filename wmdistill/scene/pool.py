"""Scenes made ready for a device: indexed one by one on the host, then joined into a pool."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from flax import struct

from wmdistill.errors import InputError
from wmdistill.scene import map_layers, polylines, ragged
from wmdistill.scene.agents import Array, logged_agents
from wmdistill.scene.episodes import is_episode
from wmdistill.scene.log import MIN_SIGNAL_SLOTS, Log, SceneLog, run_ends
from wmdistill.scene.map_layers import MapLayer
from wmdistill.scene.road_edges import RoadEdges, index_edges
from wmdistill.scene.routes import Route, find_routes
from wmdistill.scene.scene import STEPS, AgentKind, Scene
from wmdistill.scene.spatial_index import SceneGrid

_MIN_TRAVEL = 3.0  # A vehicle that moves less is parked or waiting, and is not driven.


class StopLines(NamedTuple):
    """Where each signal stops its lane, facing along the lane."""

    x: Array
    y: Array
    z: Array
    cos: Array
    sin: Array


class IndexedScene(NamedTuple):
    id: str
    origin: np.ndarray
    track_ids: np.ndarray  # [A]
    track_names: np.ndarray  # [A]
    is_episode: np.ndarray  # [A]
    log: SceneLog
    lanes: tuple[np.ndarray, SceneGrid]
    edges: tuple[np.ndarray, SceneGrid]
    markings: tuple[np.ndarray, SceneGrid]
    exact_edges: tuple[np.ndarray, SceneGrid]
    stop_lines: StopLines
    cars: np.ndarray  # [C], the agents that can be driven
    routes: Route  # [C]


def moving_vehicles(scene: Scene) -> np.ndarray:
    tracks = scene.tracks
    first = tracks.position[np.arange(len(tracks.id)), tracks.valid.argmax(axis=1)]
    travel = (polylines.planar_length(tracks.position - first[:, None]) * tracks.valid).max(axis=1)
    return np.flatnonzero(
        (tracks.kind == AgentKind.VEHICLE) & (travel >= _MIN_TRAVEL) & scene.is_subject
    )


def index_scene(scene: Scene, cars: np.ndarray | None = None) -> IndexedScene:
    """`cars` are the tracks that get routes: by default, every vehicle that moves."""
    driven = moving_vehicles(scene) if cars is None else np.asarray(cars, int)
    agents = logged_agents(scene.tracks)
    box_radius = np.hypot(agents.length[:, driven], agents.width[:, driven]).max(initial=0) / 2
    return IndexedScene(
        id=scene.id,
        origin=scene.origin,
        track_ids=scene.tracks.id,
        track_names=np.array(scene.track_names or scene.tracks.id, str),
        is_episode=is_episode(scene.tracks),
        log=SceneLog(agents, run_ends(agents), scene.signals.state.T.astype(np.int8)),
        lanes=map_layers.index_layer(scene.road_map, map_layers.LANES),
        edges=map_layers.index_layer(scene.road_map, map_layers.EDGES),
        markings=map_layers.index_layer(scene.road_map, map_layers.MARKINGS),
        exact_edges=index_edges(scene.road_map, box_radius),
        stop_lines=_stop_lines(scene),
        cars=driven.astype(np.int32),
        routes=find_routes(scene, driven),
    )


def _stop_lines(scene: Scene) -> StopLines:
    table = np.pad(scene.signals.stop_point, ((0, 0), (0, 2))).astype(np.float32)
    for row, lane in zip(table, scene.signals.lane, strict=True):
        points = scene.road_map.polyline(lane) if lane >= 0 else np.zeros((0, 3))
        if len(points) > 1:
            nearest = polylines.project(row[:3], points[:-1], points[1:])[1].argmin()
            chord = points[nearest + 1, :2] - points[nearest, :2]
            row[3:] = chord / max(np.hypot(*chord), 1e-6)
    return StopLines(*table.T)


class Roads(struct.PyTreeNode):
    """The maps of several scenes. Nothing in here changes with time."""

    lanes: MapLayer
    edges: MapLayer
    markings: MapLayer
    exact_edges: RoadEdges
    all_stop_lines: StopLines
    signal_rows: ragged.Rows

    def stop_lines(self, scene: Array) -> tuple[StopLines, Array]:
        return self.signal_rows.window(self.all_stop_lines, scene), self.signal_rows.mask(scene)

    def ground_level(self, scene: Array, x: Array, y: Array, z: Array) -> Array:
        items, listed = self.lanes.index.candidates(scene, x, y)
        lanes = [self.lanes.table[items, column] for column in range(3)]
        return map_layers.ground_level(lanes, listed, x, y, z)


class Cars(NamedTuple):
    """The vehicles that can be driven, numbered through all the scenes of a pool."""

    scene: Array
    agent: Array
    route: Route


class Pool(NamedTuple):
    roads: Roads
    log: Log
    cars: Cars
    car_rows: ragged.Rows  # Each scene's cars.


def join_scenes(scenes: Sequence[IndexedScene]) -> Pool:
    signal_rows = ragged.Rows.of([len(s.stop_lines.x) for s in scenes], MIN_SIGNAL_SLOTS)
    roads = Roads(
        lanes=MapLayer.join([s.lanes for s in scenes], map_layers.LANES),
        edges=MapLayer.join([s.edges for s in scenes], map_layers.EDGES),
        markings=MapLayer.join([s.markings for s in scenes], map_layers.MARKINGS),
        exact_edges=RoadEdges.join([s.exact_edges for s in scenes]),
        all_stop_lines=ragged.concatenate([s.stop_lines for s in scenes], spare=signal_rows.width),
        signal_rows=signal_rows,
    )
    cars = [Cars(np.full_like(s.cars, row), s.cars, s.routes) for row, s in enumerate(scenes)]
    car_rows = ragged.Rows.of([len(s.cars) for s in scenes], 1)
    return Pool(roads, Log.join([s.log for s in scenes]), ragged.concatenate(cars), car_rows)


def row_of(scene: Scene, track_id: int, step: int) -> int:
    rows = np.flatnonzero(scene.tracks.id == track_id)
    if not (len(rows) and 0 <= step < STEPS and scene.tracks.valid[rows[0], step]):
        raise InputError(f"scene {scene.id} has no track {track_id} at step {step}")
    return int(rows[0])


def pool_around(scene: Scene, track_id: int, step: int) -> Pool:
    """A pool of one scene, whose only car is a track that is there at `step`."""
    return join_scenes([index_scene(scene, np.array([row_of(scene, track_id, step)]))])
