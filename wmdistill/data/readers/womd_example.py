"""Turns a Waymo Open Motion Dataset tf.Example into a `Scene`, whatever its release."""

from typing import Any

import numpy as np

from wmdistill.errors import InputError
from wmdistill.scene.building import make_scene
from wmdistill.scene.map_builder import MapBuilder
from wmdistill.scene.scene import PRESENT, STEPS, FeatureKind, Scene, Signals

_WINDOWS = {"past": PRESENT, "current": 1, "future": STEPS - PRESENT - 1}
_STATE = ("x", "y", "z", "bbox_yaw", "velocity_x", "velocity_y", "length", "width", "height")
# Each kind's first type code. Codes above it are its subtypes.
_FIRST_CODES = {
    0: FeatureKind.LANE,
    5: FeatureKind.ROAD_LINE,
    14: FeatureKind.ROAD_EDGE,
    17: FeatureKind.STOP_SIGN,
    18: FeatureKind.CROSSWALK,
    19: FeatureKind.SPEED_BUMP,
    20: FeatureKind.DRIVEWAY,
}


class _Features:
    def __init__(self, example: Any) -> None:
        self.stored = {entry.key: entry.value for entry in example.features.feature}

    def read(self, key: str, *shape: int) -> np.ndarray:
        if (feature := self.stored.get(key.encode())) is None:
            raise InputError(f"this tf.Example is not WOMD's: it lacks {key}")
        values = np.array(feature.floats.value or feature.integers.value)
        try:
            return values.reshape(shape)
        except ValueError:
            raise InputError(f"{key} has {len(values)} values, which do not fit the rest") from None

    def over_time(self, group: str, name: str, rows: int, by_step: bool = False) -> np.ndarray:
        """[rows, T]. A test scene may lack its future."""
        parts = []
        for window, steps in _WINDOWS.items():
            key = f"{group}/{window}/{name}"
            if window == "future" and key.encode() not in self.stored:
                parts.append(np.zeros((rows, steps)))
            else:
                parts.append(
                    self.read(key, steps, rows).T if by_step else self.read(key, rows, steps)
                )
        return np.concatenate(parts, axis=1)


def example_scene(example: Any, notes: list[str]) -> Scene:
    features = _Features(example)
    ids = features.read("state/id", -1)
    valid = features.over_time("state", "valid", len(ids)) == 1
    used = valid.any(axis=1)
    if used.all():
        notes.append("tf.Examples with every agent slot in use, which may lack agents")
    states = np.dstack([features.over_time("state", name, len(ids)) for name in _STATE])[used]
    road_map, lanes = _road_map(features, notes)
    names = features.stored[b"scenario/id"].text.value if b"scenario/id" in features.stored else []
    if not names:
        raise InputError("this tf.Example lacks scenario/id")
    scene = make_scene(
        names[0].decode(),
        states[..., :3],
        heading=states[..., 3],
        velocity=states[..., 4:6],
        size=states[..., 6:],
        valid=valid[used],
        kind=features.read("state/type", len(ids))[used],
        track_id=ids[used],
        road_map=road_map,
        signals=_signals(features, lanes),
    )
    flags = {
        "is_sdc": "is_sdc",
        "to_predict": "tracks_to_predict",
        "of_interest": "objects_of_interest",
    }
    tracks = scene.tracks._replace(
        **{flag: features.read(f"state/{key}", len(ids))[used] == 1 for flag, key in flags.items()}
    )
    micros = features.over_time("state", "timestamp_micros", len(ids))
    return scene._replace(tracks=tracks, times=(micros * valid).max(axis=0) / 1e6)


def _road_map(features: _Features, notes: list[str]) -> tuple[MapBuilder, dict[int, int]]:
    valid = features.read("roadgraph_samples/valid", -1) == 1
    if len(valid) and valid.all():
        notes.append("tf.Examples with every map slot in use, which may lack road edges")
    ids, codes = (
        features.read(f"roadgraph_samples/{n}", len(valid))[valid] for n in ("id", "type")
    )
    points = features.read("roadgraph_samples/xyz", len(valid), 3)[valid]
    if not np.isfinite(points).all():
        raise InputError("a map point is not a finite number")
    builder, lanes = MapBuilder(), {}
    firsts = (
        np.flatnonzero(np.diff(ids, prepend=-1) | np.diff(codes, prepend=-1)) if len(ids) else ids
    )
    for first, line in zip(firsts, np.split(points, firsts.astype(int)[1:]), strict=False):
        base = max((code for code in _FIRST_CODES if code <= codes[first]), default=0)
        number = builder.add(_FIRST_CODES[base], line, codes[first] - base, id=ids[first])
        if _FIRST_CODES[base] == FeatureKind.LANE:
            lanes[int(ids[first])] = number
    builder.link_by_geometry()
    return builder, lanes


def _signals(features: _Features, lanes: dict[int, int]) -> Signals:
    """Slots are filled afresh at each step, so a signal is followed by its lane."""
    slots = len(features.read("traffic_light_state/current/valid", -1))
    valid, ids, colours, *place = (
        features.over_time("traffic_light_state", name, slots, by_step=True)
        for name in ("valid", "id", "state", "x", "y", "z")
    )
    step, slot = np.nonzero(valid.T == 1)
    governed, first, row = np.unique(ids[slot, step], return_index=True, return_inverse=True)
    state = np.zeros((len(governed), STEPS), np.int32)
    state[row, step] = colours[slot, step]
    stop_points = np.dstack(place)[slot[first], step[first]]
    return Signals(np.array([lanes.get(int(lane), -1) for lane in governed]), stop_points, state)
