"""Makes a `Scene` from plain arrays, and fills in what a log leaves out."""

import numpy as np
from numpy.typing import ArrayLike

from wmdistill.errors import InputError
from wmdistill.scene.checks import check_scene
from wmdistill.scene.map_builder import MapBuilder
from wmdistill.scene.polylines import planar_length
from wmdistill.scene.scene import DT, PRESENT, STEPS, AgentKind, Scene, Signals, Tracks

# Length, width and height in metres, in the order of AgentKind.
DEFAULT_SIZES = np.array(
    [(1.0, 1.0, 1.5), (4.6, 1.9, 1.6), (0.7, 0.7, 1.7), (1.8, 0.7, 1.7), (1.0, 1.0, 1.5)]
)
_MOVING = 0.5  # m/s. Below it, the direction of travel is noise.


def derived_velocity(position: np.ndarray, times: np.ndarray) -> np.ndarray:
    """For one track [N, 2]. Each sample looks back, not ahead; only the first cannot."""
    if len(times) < 2:
        return np.zeros_like(position)
    rates = np.diff(position, axis=0) / np.diff(times)[:, None]
    return np.concatenate([rates[:1], rates])


def derived_heading(velocity: np.ndarray) -> np.ndarray:
    """For one track [N, 2]: its direction of travel, which holds while it stands."""
    moving = planar_length(velocity) > _MOVING
    latest = np.maximum.accumulate(np.where(moving, np.arange(len(moving)), moving.argmax()))
    return np.arctan2(velocity[latest, 1], velocity[latest, 0]) * moving.any()


def make_scene(
    id: str,
    position: ArrayLike,
    *,
    heading: ArrayLike | None = None,
    velocity: ArrayLike | None = None,
    size: ArrayLike | None = None,
    valid: ArrayLike | None = None,
    kind: ArrayLike = AgentKind.VEHICLE,
    track_id: ArrayLike | None = None,
    road_map: MapBuilder | None = None,
    signals: Signals | None = None,
    recording: str | None = None,
    start_time: float = 0.0,
) -> Scene:
    """A scene of A agents over 91 steps at 10 Hz, or over 11 for history alone.

    position: [A, T, 2 or 3], box centres in metres, in the same frame as the map and the signals.
    heading: [A, T], radians anticlockwise from +x. By default, the direction of travel.
    velocity: [A, T, 2]. By default, from the positions.
    size: [A, 3] or [A, T, 3]: length, width, height. By default, and where NaN, usual for the kind.
    valid: [A, T]. By default, wherever the position is not NaN.
    kind: [A] of `AgentKind`, or one for all.
    """
    position = np.asarray(position, np.float64)
    if position.shape[1:] not in [(t, d) for t in (STEPS, PRESENT + 1) for d in (2, 3)]:
        raise InputError(f"scene {id}: position has shape {position.shape}, not [A, 91, 2 or 3]")
    count, steps, dimensions = position.shape

    def shaped(name: str, values: ArrayLike, dtype: type, *shape: int) -> np.ndarray:
        try:
            return np.broadcast_to(np.asarray(values, dtype), shape)
        except ValueError:
            raise InputError(f"scene {id}: {name} must be numbers of shape {shape}") from None

    valid = ~np.isnan(position).any(axis=-1) if valid is None else valid
    valid = shaped("valid", valid, bool, count, steps)
    if not valid.any():
        raise InputError(f"scene {id} has no valid state")
    kind = shaped("kind", kind, np.int32, count)
    usual = DEFAULT_SIZES[kind.clip(0, len(AgentKind) - 1), None]
    size = usual if size is None else np.asarray(size, np.float64)
    size = shaped("size", size[:, None] if size.ndim == 2 else size, np.float64, count, steps, 3)
    if velocity is None:
        velocity = np.zeros((count, steps, 2))
        for own, track, seen in zip(velocity, position, valid, strict=True):
            own[seen] = derived_velocity(track[seen, :2], DT * np.flatnonzero(seen))
    velocity = shaped("velocity", velocity, np.float64, count, steps, 2)
    if heading is None:
        heading = np.stack(
            [derived_heading(own) for own in np.where(valid[..., None], velocity, 0)]
        )
    heading = shaped("heading", heading, np.float64, count, steps)

    position = np.pad(position, ((0, 0), (0, 0), (0, 3 - dimensions)))
    origin = np.median(position[valid], axis=0).round()
    states = np.dstack(
        [position - origin, heading, velocity, np.where(np.isnan(size), usual, size)]
    )
    states = np.pad(np.where(valid[..., None], states, 0), ((0, 0), (0, STEPS - steps), (0, 0)))
    states = states.astype(np.float32)
    tracks = Tracks(
        id=shaped("track_id", np.arange(count) if track_id is None else track_id, np.int64, count),
        kind=kind,
        is_sdc=np.zeros(count, bool),
        to_predict=np.zeros(count, bool),
        of_interest=np.zeros(count, bool),
        position=states[..., :3],
        heading=states[..., 3],
        velocity=states[..., 4:6],
        size=states[..., 6:],
        valid=np.pad(valid, ((0, 0), (0, STEPS - steps))),
    )
    lanes, stop_points, colours = signals or (np.zeros(0), np.zeros((0, 3)), np.zeros((0, STEPS)))
    scene = Scene(
        id=id,
        recording=recording or id,
        origin=origin,
        times=start_time + DT * np.arange(STEPS),
        tracks=tracks,
        road_map=(road_map or MapBuilder()).build(origin),
        signals=Signals(
            shaped("signals.lane", lanes, np.int32, len(lanes)),
            (shaped("stop_point", stop_points, np.float64, len(lanes), 3) - origin).astype("f4"),
            shaped("signals.state", colours, np.int32, len(lanes), STEPS),
        ),
    )
    check_scene(scene)
    return scene
