"""One stored scene: ragged NumPy arrays, with nothing cropped or padded.

Shapes: A agents, T steps, F map features, P map points, S signals.
Units: metres, seconds, radians. Positions are float32 offsets from `Scene.origin`.
"""

import enum
import hashlib
from typing import NamedTuple

import numpy as np

STEPS = 91
PRESENT = 10
HORIZON = STEPS - PRESENT - 1
FUTURE = slice(PRESENT + 1, None)
DT = 0.1


class AgentKind(enum.IntEnum):
    UNKNOWN = 0
    VEHICLE = 1
    PEDESTRIAN = 2
    CYCLIST = 3
    OTHER = 4


class FeatureKind(enum.IntEnum):
    LANE = 0
    ROAD_LINE = 1
    ROAD_EDGE = 2
    STOP_SIGN = 3
    CROSSWALK = 4
    SPEED_BUMP = 5
    DRIVEWAY = 6


class LaneType(enum.IntEnum):
    UNDEFINED = 0
    FREEWAY = 1
    STREET = 2
    BIKE = 3


class LineType(enum.IntEnum):
    UNKNOWN = 0
    BROKEN_WHITE = 1
    SOLID_WHITE = 2
    DOUBLE_WHITE = 3
    BROKEN_YELLOW = 4
    BROKEN_DOUBLE_YELLOW = 5
    SOLID_YELLOW = 6
    DOUBLE_YELLOW = 7
    PASSING_DOUBLE_YELLOW = 8


class SignalState(enum.IntEnum):
    UNKNOWN = 0
    ARROW_STOP = 1
    ARROW_CAUTION = 2
    ARROW_GO = 3
    STOP = 4
    CAUTION = 5
    GO = 6
    FLASHING_STOP = 7
    FLASHING_CAUTION = 8


class Tracks(NamedTuple):
    """Every logged agent. Invalid states hold zeros."""

    id: np.ndarray  # [A] int64
    kind: np.ndarray  # [A] int32, AgentKind
    is_sdc: np.ndarray  # [A] bool: the self-driving car that recorded the scene
    to_predict: np.ndarray  # [A] bool
    of_interest: np.ndarray  # [A] bool
    position: np.ndarray  # [A, T, 3] float32, the centre of the box
    heading: np.ndarray  # [A, T] float32, as logged: not wrapped
    velocity: np.ndarray  # [A, T, 2] float32
    size: np.ndarray  # [A, T, 3] float32: length, width, height
    valid: np.ndarray  # [A, T] bool


class RoadMap(NamedTuple):
    """Polylines and polygons. Links hold positions in the feature arrays, not ids."""

    id: np.ndarray  # [F] int64
    kind: np.ndarray  # [F] int32, FeatureKind
    subtype: np.ndarray  # [F] int32: LaneType, LineType, or 1 boundary and 2 median for an edge
    speed_limit: np.ndarray  # [F] float32, m/s; 0 where there is none
    offsets: np.ndarray  # [F + 1] int32: feature f is points[offsets[f]:offsets[f + 1]]
    points: np.ndarray  # [P, 3] float32
    successors: np.ndarray  # [., 2] int32: a lane, and one that it leads into
    # [., 7] int32: lane, neighbour, side (+1 left, -1 right), then the first and the last
    # point of the shared stretch on the lane and on the neighbour.
    neighbours: np.ndarray
    stop_sign_lanes: np.ndarray  # [., 2] int32: a stop sign, and a lane that it governs

    def polyline(self, feature: int | np.integer) -> np.ndarray:
        return self.points[self.offsets[feature] : self.offsets[feature + 1]]


class Signals(NamedTuple):
    """One row for each lane that a traffic light governs."""

    lane: np.ndarray  # [S] int32, a position in the feature arrays; -1 if the map lacks the lane
    stop_point: np.ndarray  # [S, 3] float32
    state: np.ndarray  # [S, T] int32, SignalState


class Scene(NamedTuple):
    """91 steps at 10 Hz, with step 10 the present."""

    id: str
    recording: str  # What it was cut from. Scenes of one recording never part across splits.
    origin: np.ndarray  # [3] float64, in the source's world frame
    times: np.ndarray  # [T] float64, as logged
    tracks: Tracks
    road_map: RoadMap
    signals: Signals
    track_names: tuple[str, ...] = ()  # [A], from a source whose ids need not be numbers.
    source: str = ""  # For a generated scene, the id of the logged one that it was made from.
    subjects: tuple[
        int, ...
    ] = ()  # If there are any, only these tracks are driven or learned from.

    @property
    def is_subject(self) -> np.ndarray:
        return np.isin(self.tracks.id, self.subjects) | (not self.subjects)

    def world_poses(self) -> np.ndarray:
        """[A, T, 4]: x, y, z and heading in the source's frame; zeros where invalid."""
        tracks = self.tracks
        poses = np.concatenate([tracks.position + self.origin, tracks.heading[..., None]], axis=-1)
        return np.asarray(poses * tracks.valid[..., None])

    def digest(self) -> bytes:
        """It changes with anything that training or scoring could tell apart."""
        digest = hashlib.sha256(self.id.encode())
        subjects = np.array(self.subjects, np.int64)
        for array in (self.origin, *self.tracks, *self.road_map, *self.signals, subjects):
            digest.update(array.tobytes())
        return digest.digest()
