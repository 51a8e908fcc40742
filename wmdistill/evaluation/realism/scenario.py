"""What the scorer reads of a logged scene: float32 in the source's world frame, like Waymo's."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from wmdistill.data.readers import womd
from wmdistill.errors import InputError
from wmdistill.scene.scene import PRESENT, STEPS, AgentKind, FeatureKind, LaneType, Scene


class Lights(NamedTuple):
    """[S, STEPS]. Where a signal is absent, its state is unknown and its stop point is (0, 0)."""

    lane: np.ndarray  # [S], a position among the scenario's lanes
    state: np.ndarray
    stop_point: np.ndarray  # [S, STEPS, 2]


class Scenario(NamedTuple):
    """Only the A simulated agents, which are those that are there at the present."""

    id: str
    track_id: np.ndarray  # [A]
    is_vehicle: np.ndarray  # [A]
    evaluated: np.ndarray  # [A]
    size: np.ndarray  # [A, 3], at the present
    # [A, 4, STEPS]: x, y, z, heading. Quirk: an invalid state keeps the numbers that were stored.
    poses: np.ndarray
    valid: np.ndarray  # [A, STEPS]
    edges: list[np.ndarray]  # Each [points >= 2, 3].
    lanes: list[np.ndarray]  # The same, of surface streets alone.
    lights: Lights


def from_message(message: Any) -> Scenario:
    """From a parsed WOMD `Scenario`."""
    name = message.scenario_id.decode(errors="replace")
    if len(message.timestamps_seconds) != STEPS:
        raise InputError(
            f"scene {name} has {len(message.timestamps_seconds)} steps, and scoring needs {STEPS}"
        )
    states = womd.track_states(message.tracks, STEPS)
    rows = np.arange(len(states))
    predicted = [entry.track_index for entry in message.tracks_to_predict]
    features = message.map_features
    lanes = {f.id: f.lane for f in features if f.lane.type == LaneType.STREET}
    lanes = {lane_id: lane for lane_id, lane in lanes.items() if len(lane.points) > 1}
    edges = [f.road_edge for f in features if len(f.road_edge.points) > 1]

    place = {lane_id: row for row, lane_id in enumerate(lanes)}
    shown = [
        (place[signal.lane], step, signal.state, signal.stop_point)
        for step, dynamic in enumerate(message.dynamic_map_states[:STEPS])
        for signal in dynamic.lane_states
        if signal.lane in place
    ]
    lane, step, state = np.array([entry[:3] for entry in shown], int).reshape(-1, 3).T
    governed, row = np.unique(lane, return_inverse=True)
    shape = len(governed), STEPS
    lights = Lights(governed, np.zeros(shape, int), np.zeros((*shape, 2), np.float32))
    lights.state[row, step] = state
    lights.stop_point[row, step] = womd.map_points(entry[3] for entry in shown)[:, :2]
    return _simulated(
        Scenario(
            id=name,
            track_id=np.array([track.id for track in message.tracks]),
            is_vehicle=np.array([t.object_type == AgentKind.VEHICLE for t in message.tracks]),
            evaluated=np.isin(rows, [message.sdc_track_index, *predicted]),
            size=states[:, PRESENT, 6:9],
            poses=states[..., :4].transpose(0, 2, 1),
            valid=states[..., -1] > 0,
            edges=_polylines(edges),
            lanes=_polylines(list(lanes.values())),
            lights=lights,
        )
    )


def _polylines(lines: Sequence[Any]) -> list[np.ndarray]:
    points = womd.map_points(point for line in lines for point in line.points[:])
    ends = np.cumsum([len(line.points) for line in lines], dtype=int)
    return np.split(points.astype(np.float32), ends)[:-1]


def from_scene(scene: Scene, evaluated: Sequence[int] | np.ndarray | None = None) -> Scenario:
    """A `Scene` does not keep the numbers of invalid states. Waymo's own files have zeros there."""
    tracks, road_map, signals = scene.tracks, scene.road_map, scene.signals
    if evaluated is not None and (
        absent := set(evaluated) - set(tracks.id[tracks.valid[:, PRESENT]])
    ):
        raise InputError(f"scene {scene.id} has no agent {min(absent)} at step {PRESENT}")
    usable = np.diff(road_map.offsets) > 1
    is_street = (road_map.kind == FeatureKind.LANE) & (road_map.subtype == LaneType.STREET)
    lanes = np.flatnonzero(usable & is_street)
    edges = np.flatnonzero(usable & (road_map.kind == FeatureKind.ROAD_EDGE))
    governing = np.isin(signals.lane, lanes)
    stop_points = (signals.stop_point + scene.origin)[governing, None, :2]
    flagged = tracks.is_sdc | tracks.to_predict
    return _simulated(
        Scenario(
            id=scene.id,
            track_id=tracks.id,
            is_vehicle=tracks.kind == AgentKind.VEHICLE,
            evaluated=flagged if evaluated is None else np.isin(tracks.id, evaluated),
            size=tracks.size[:, PRESENT],
            poses=scene.world_poses().transpose(0, 2, 1),
            valid=tracks.valid,
            edges=[(road_map.polyline(f) + scene.origin).astype(np.float32) for f in edges],
            lanes=[(road_map.polyline(f) + scene.origin).astype(np.float32) for f in lanes],
            lights=Lights(
                np.searchsorted(lanes, signals.lane[governing]),
                signals.state[governing],
                stop_points.repeat(STEPS, axis=1).astype(np.float32),
            ),
        )
    )


def _simulated(whole: Scenario) -> Scenario:
    present = whole.valid[:, PRESENT]
    scenario = whole._replace(
        track_id=whole.track_id[present],
        is_vehicle=whole.is_vehicle[present],
        evaluated=whole.evaluated[present],
        size=whole.size[present].astype(np.float32),
        poses=whole.poses[present].astype(np.float32),
        valid=whole.valid[present],
    )
    if not scenario.edges:
        raise InputError(f"scene {scenario.id} has no road edges, and scoring needs them")
    if not scenario.evaluated.any():
        raise InputError(f"scene {scenario.id} has no self-driving car and no track to predict")
    logged = np.isfinite(scenario.poses).all(axis=1) | ~scenario.valid
    sound = logged.all(axis=1) & np.isfinite(scenario.size).all(axis=1)
    if not sound.all():
        agent = scenario.track_id[sound.argmin()]
        raise InputError(f"scene {scenario.id}: the log of agent {agent} is not finite")
    if not all(np.isfinite(line).all() for line in (*scenario.edges, *scenario.lanes)):
        raise InputError(f"scene {scenario.id} has a map point that is not finite")
    return scenario
