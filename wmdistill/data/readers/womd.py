"""Turns a Waymo Open Motion Dataset record into a `Scene`."""

import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from wmdistill.data.readers.tfrecord import Record
from wmdistill.data.readers.womd_example import example_scene
from wmdistill.data.readers.womd_schema import Example, MapPoints, ObjectStates, Scenario
from wmdistill.errors import InputError
from wmdistill.scene.checks import MAX_AGENTS, MAX_MAP_POINTS, check_scene, check_size
from wmdistill.scene.scene import PRESENT, STEPS, FeatureKind, RoadMap, Scene, Signals, Tracks

_MPH = 0.44704
_XYZ = ("x", "y", "z")
_STATE = (
    *("center_x", "center_y", "center_z", "heading", "velocity_x", "velocity_y"),
    *("length", "width", "height", "valid"),
)


def read_record(record: Record, notes: list[str]) -> Scene:
    """From a `Scenario` or a tf.Example."""
    if record.fault:
        raise InputError(f"{record.place} {record.fault}")
    try:
        if b"state/current/valid" in record.payload:
            return example_scene(Example.FromString(record.payload), notes)
        scene = _scene(Scenario.FromString(record.payload))
        check_scene(scene)
    except DecodeError, UnicodeDecodeError:
        raise InputError(f"{record.place} is neither a WOMD Scenario nor a tf.Example") from None
    except InputError as error:
        raise InputError(f"{record.place}: {error}") from None
    return scene


def _scene(scenario: Any) -> Scene:
    steps = len(scenario.timestamps_seconds)
    if not (scenario.scenario_id and scenario.tracks and steps):
        raise InputError("not a WOMD Scenario message: it lacks an id, tracks or timestamps")
    if steps not in (PRESENT + 1, STEPS) or scenario.current_time_index != PRESENT:
        raise InputError(
            f"it has {steps} steps with the present at {scenario.current_time_index}; "
            f"expected {STEPS} or {PRESENT + 1} with the present at {PRESENT}"
        )
    tracks, origin = _tracks(scenario, steps)
    road_map = _road_map(scenario.map_features, origin)
    times = np.zeros(STEPS)
    times[:steps] = scenario.timestamps_seconds
    signals = _signals(scenario.dynamic_map_states, road_map, origin)
    name = scenario.scenario_id.decode()
    return Scene(name, name, origin, times, tracks, road_map, signals)


def _table(messages: Iterable[bytes], kind: Any, fields: Sequence[str]) -> np.ndarray:
    """A row for each encoded message. Those of one length mostly have the same fields set."""
    encoded = np.array(list(messages), object)
    lengths = np.fromiter(map(len, encoded), int)
    table = np.zeros((len(encoded), len(fields)))
    groups = [np.flatnonzero(lengths == length) for length in np.unique(lengths)]
    while groups:
        rows = groups.pop()
        # Joined end to end, messages merge, and each field becomes a column.
        columns = operator.attrgetter(*fields)(kind.FromString(b"".join(encoded[rows])))
        if len(rows) > 1 and any(len(column) not in (0, len(rows)) for column in columns):
            groups += np.array_split(rows, 2)
            continue
        for number, column in enumerate(columns):
            table[rows, number] = np.asarray(column)[-len(rows) :] if column else 0
    return table


def map_points(encoded: Iterable[bytes]) -> np.ndarray:
    """[N, 3] float64"""
    return _table(encoded, MapPoints, _XYZ)


def track_states(tracks: Sequence[Any], steps: int) -> np.ndarray:
    """[A, steps, 10] as stored: x, y, z, heading, vx, vy, length, width, height, valid."""
    check_size("agents", len(tracks), MAX_AGENTS)
    for track in tracks:
        if len(track.states) != steps:
            raise InputError(f"track {track.id} has {len(track.states)} states, not {steps}")
    encoded = itertools.chain.from_iterable(track.states[:] for track in tracks)
    return _table(encoded, ObjectStates, _STATE).reshape(-1, steps, len(_STATE))


def _tracks(scenario: Any, steps: int) -> tuple[Tracks, np.ndarray]:
    states = track_states(scenario.tracks, steps)
    states = np.pad(states, ((0, 0), (0, STEPS - steps), (0, 0)))
    valid = states[..., -1] > 0
    if not valid[:, PRESENT].any():
        raise InputError("no track is valid at the present step")
    origin = np.median(states[valid[:, PRESENT], PRESENT, :3], axis=0).round()
    states[..., :3] -= origin
    states = np.where(valid[..., None], states, 0).astype(np.float32)
    ids = np.array([track.id for track in scenario.tracks], np.int64)
    rows = np.arange(len(ids))
    tracks = Tracks(
        id=ids,
        kind=np.array([track.object_type for track in scenario.tracks], np.int32),
        is_sdc=rows == scenario.sdc_track_index,
        to_predict=np.isin(rows, [entry.track_index for entry in scenario.tracks_to_predict]),
        of_interest=np.isin(ids, list(scenario.objects_of_interest)),
        position=states[..., :3],
        heading=states[..., 3],
        velocity=states[..., 4:6],
        size=states[..., 6:9],
        valid=valid,
    )
    return tracks, origin


def _road_map(map_features: Iterable[Any], origin: np.ndarray) -> RoadMap:
    features = [
        (feature.id, FeatureKind[field.name.upper()], body)
        for feature in map_features
        for field, body in feature.ListFields()
        if field.name != "id"
    ]
    row_of = {feature_id: row for row, (feature_id, _, _) in enumerate(features)}
    # Links may name lanes beyond the scene's part of the map; those lead nowhere.
    successors, neighbours, stop_sign_lanes = set(), [], []
    for row, (_, kind, body) in enumerate(features):
        if kind == FeatureKind.STOP_SIGN:
            stop_sign_lanes += [(row, row_of[lane]) for lane in body.lane if lane in row_of]
        if kind != FeatureKind.LANE:
            continue
        successors |= {(row, row_of[lane]) for lane in body.exit_lanes if lane in row_of}
        successors |= {(row_of[lane], row) for lane in body.entry_lanes if lane in row_of}
        for side, entries in ((1, body.left_neighbors), (-1, body.right_neighbors)):
            neighbours += [
                (row, row_of[entry.feature_id], side, *_stretch(entry))
                for entry in entries
                if entry.feature_id in row_of
            ]
    bodies = [body for _, _, body in features]
    check_size("map points", sum(len(body.points) for body in bodies), MAX_MAP_POINTS)
    encoded = itertools.chain.from_iterable(body.points[:] for body in bodies)
    return RoadMap(
        id=np.array([feature_id for feature_id, _, _ in features], np.int64),
        kind=np.array([kind for _, kind, _ in features], np.int32),
        subtype=np.array([getattr(body, "type", 0) for body in bodies], np.int32),
        speed_limit=np.array(
            [getattr(body, "speed_limit_mph", 0) * _MPH for body in bodies], np.float32
        ),
        offsets=np.cumsum([0, *(len(body.points) for body in bodies)], dtype=np.int32),
        points=(map_points(encoded) - origin).astype(np.float32),
        successors=np.array(sorted(successors), np.int32).reshape(-1, 2),
        neighbours=np.array(neighbours, np.int32).reshape(-1, 7),
        stop_sign_lanes=np.array(stop_sign_lanes, np.int32).reshape(-1, 2),
    )


_stretch = operator.attrgetter(
    "self_start_index", "self_end_index", "neighbor_start_index", "neighbor_end_index"
)


def _signals(dynamic_map_states: Sequence[Any], road_map: RoadMap, origin: np.ndarray) -> Signals:
    states: dict[int, np.ndarray] = {}
    stop_points = []
    for step, dynamic in enumerate(dynamic_map_states[:STEPS]):
        for signal in dynamic.lane_states:
            if signal.lane not in states:
                states[signal.lane] = np.zeros(STEPS, np.int32)
                stop_points.append(signal.stop_point)
            states[signal.lane][step] = signal.state
    row_of = {feature_id: row for row, feature_id in enumerate(road_map.id.tolist())}
    return Signals(
        lane=np.array([row_of.get(lane, -1) for lane in states], np.int32),
        stop_point=(map_points(stop_points) - origin).astype(np.float32),
        state=np.array(list(states.values()), np.int32).reshape(-1, STEPS),
    )
