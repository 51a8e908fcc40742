"""Writes scenes in Waymo's two formats, with an encoder that shares nothing with the reader."""

import struct

import google_crc32c
import numpy as np

from wmdistill.scene.scene import STEPS, FeatureKind

_FEATURE_FIELDS = dict(zip(FeatureKind, (3, 4, 5, 7, 8, 9, 10), strict=True))
_TYPE_CODES = dict(zip(FeatureKind, (0, 5, 14, 17, 18, 19, 20), strict=True))


def _varint(value):
    value, out = int(value) % 2**64, bytearray()
    while value > 127:
        out.append(value & 127 | 128)
        value >>= 7
    return bytes([*out, value])


def _integer(field, value):
    return _varint(field << 3) + _varint(value)


def _double(field, value):
    return _varint(field << 3 | 1) + struct.pack("<d", value)


def _float(field, value):
    return _varint(field << 3 | 5) + struct.pack("<f", value)


def _nested(field, *parts):
    body = b"".join(parts)
    return _varint(field << 3 | 2) + _varint(len(body)) + body


def _point(field, point):
    return _nested(field, *(_double(n, value) for n, value in enumerate(point, 1)))


def tfrecord(*payloads):
    def checked(data):
        crc = google_crc32c.value(data)
        return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    return b"".join(checked(struct.pack("<Q", len(p))) + checked(p) for p in payloads)


def scenario(scene, steps=STEPS):
    tracks, road_map, signals = scene.tracks, scene.road_map, scene.signals
    parts = [_double(1, time) for time in scene.times[:steps]]
    for agent, id in enumerate(tracks.id):
        states = []
        for step in range(steps):
            place = enumerate(tracks.position[agent, step] + scene.origin, 2)
            at = agent, step
            rest = enumerate((*tracks.size[at], tracks.heading[at], *tracks.velocity[at]), 5)
            fields = [*(_double(*f) for f in place), *(_float(*f) for f in rest)]
            states.append(_nested(3, *fields, _integer(11, tracks.valid[at])))
        parts.append(_nested(2, _integer(1, id), _integer(2, tracks.kind[agent]), *states))
    for step in range(steps):
        rows = zip(signals.lane, signals.state[:, step], signals.stop_point, strict=True)
        lanes = [
            _integer(1, road_map.id[lane]) + _integer(2, state) + _point(3, point + scene.origin)
            for lane, state, point in rows
        ]
        parts.append(_nested(7, *(_nested(1, lane) for lane in lanes)))
    for feature, kind in enumerate(road_map.kind):
        body = _map_feature(road_map, feature, scene.origin)
        parts.append(
            _nested(8, _integer(1, road_map.id[feature]), _nested(_FEATURE_FIELDS[kind], *body))
        )
    sdc = _integer(6, len(tracks.id) - 1)
    return b"".join([*parts, _nested(5, scene.id.encode()), sdc, _integer(10, 10)])


def _map_feature(road_map, feature, origin):
    kind, points = road_map.kind[feature], road_map.polyline(feature) + origin

    def linked(links):
        return road_map.id[links[links[:, 0] == feature, 1]]

    if kind == FeatureKind.LANE:
        return [
            _double(1, road_map.speed_limit[feature] / 0.44704),
            _integer(2, road_map.subtype[feature]),
            *(_point(8, point) for point in points),
            _nested(10, *map(_varint, linked(road_map.successors))),
        ]
    if kind == FeatureKind.STOP_SIGN:
        return [*(_integer(1, n) for n in linked(road_map.stop_sign_lanes)), _point(2, points[0])]
    if kind > FeatureKind.STOP_SIGN:
        return [_point(1, point) for point in points]
    return [_integer(1, road_map.subtype[feature]), *(_point(2, point) for point in points)]


def example(scene, map_slots):
    tracks, road_map, signals = scene.tracks, scene.road_map, scene.signals

    def padded(values, rows):
        values = np.asarray(values, np.float32 if values.dtype.kind == "f" else np.int64)
        widths = [(0, rows - len(values))] + [(0, 0)] * (values.ndim - 1)
        return np.pad(values, widths, constant_values=-1)

    counts = np.diff(road_map.offsets)
    codes = np.array([_TYPE_CODES[kind] for kind in road_map.kind]) + road_map.subtype
    columns = {
        "state/id": padded(tracks.id.astype(float), 128),
        "state/type": padded(tracks.kind.astype(float), 128),
        "state/is_sdc": padded(tracks.id == tracks.id[-1], 128),
        "state/tracks_to_predict": padded(tracks.to_predict, 128),
        "state/objects_of_interest": padded(tracks.of_interest, 128),
        "roadgraph_samples/xyz": padded(road_map.points + scene.origin, map_slots),
        "roadgraph_samples/id": padded(road_map.id.repeat(counts), map_slots),
        "roadgraph_samples/type": padded(codes.repeat(counts), map_slots),
        "roadgraph_samples/valid": padded(np.ones(counts.sum(), int), map_slots).clip(0),
    }
    names = "x", "y", "z", "length", "width", "height", "velocity_x", "velocity_y", "bbox_yaw"
    motion = np.dstack(
        [tracks.position + scene.origin, tracks.size, tracks.velocity, tracks.heading]
    )
    states = dict(zip(names, np.moveaxis(motion, -1, 0), strict=True)) | {
        "valid": tracks.valid,
        "timestamp_micros": tracks.valid * 100_000 * np.arange(STEPS),
    }
    always = np.ones(STEPS, int)
    lights = dict(
        zip("xyz", (signals.stop_point + scene.origin).T[..., None] * always, strict=True)
    )
    lights |= {"id": road_map.id[signals.lane, None] * always, "state": signals.state}
    lights |= {"valid": np.ones_like(signals.state)}
    for window, steps in (
        ("past", slice(10)),
        ("current", slice(10, 11)),
        ("future", slice(11, 91)),
    ):
        for name, values in states.items():
            columns[f"state/{window}/{name}"] = padded(values[:, steps], 128)
        for name, values in lights.items():
            columns[f"traffic_light_state/{window}/{name}"] = padded(values[:, steps], 16).T

    def feature(values):
        if values.dtype.kind == "f":
            return _nested(2, _nested(1, values.astype("<f4").tobytes()))
        return _nested(3, _nested(1, *map(_varint, values.ravel())))

    features = {key: feature(values) for key, values in columns.items()}
    features["scenario/id"] = _nested(1, _nested(1, scene.id.encode()))
    entries = (_nested(1, _nested(1, k.encode()), _nested(2, v)) for k, v in features.items())
    return _nested(1, *entries)
