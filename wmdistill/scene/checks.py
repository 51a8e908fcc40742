"""Refuses a scene whose values would poison training or exhaust memory later."""

import numpy as np

from wmdistill.errors import InputError
from wmdistill.scene.scene import AgentKind, Scene, SignalState

MAX_AGENTS = 4096
MAX_MAP_POINTS = 1_000_000
MAX_DISTANCE = 10_000.0  # From the origin, in metres. float32 still resolves 1 mm there.


def check_size(name: str, count: int, limit: int, owner: str = "it") -> None:
    if count > limit:
        raise InputError(f"{owner} has {count} {name}; the limit is {limit}")


def check_scene(scene: Scene) -> None:
    tracks, road_map, signals = scene.tracks, scene.road_map, scene.signals
    check_size("agents", len(tracks.id), MAX_AGENTS, f"scene {scene.id}")
    check_size("map points", len(road_map.points), MAX_MAP_POINTS, f"scene {scene.id}")
    if len(np.unique(tracks.id)) < len(tracks.id):
        raise InputError(f"scene {scene.id} has two tracks with one id")
    if (signals.lane >= len(road_map.id)).any():
        raise InputError(f"scene {scene.id} has a signal for a lane that its map lacks")
    for name, values in (
        ("track position", tracks.position),
        ("track heading", tracks.heading),
        ("track velocity", tracks.velocity),
        ("track size", tracks.size),
        ("map point", road_map.points),
        ("speed limit", road_map.speed_limit),
        ("signal stop point", signals.stop_point),
    ):
        if not np.isfinite(values).all():
            raise InputError(f"scene {scene.id} has a {name} that is not a finite number")
        if np.abs(values).max(initial=0) > MAX_DISTANCE:
            raise InputError(f"scene {scene.id} has a {name} beyond ±{MAX_DISTANCE:.0f}")
    for name, codes, known in (
        ("agent type", tracks.kind, len(AgentKind)),
        ("signal state", signals.state, len(SignalState)),
    ):
        if ((codes < 0) | (codes >= known)).any():
            raise InputError(f"scene {scene.id} has an unknown {name}")
