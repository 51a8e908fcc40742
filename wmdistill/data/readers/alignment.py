"""Whether a map that comes in a file of its own belongs under its tracks."""

from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from wmdistill.data.readers.recording import Recording
from wmdistill.errors import InputError
from wmdistill.scene import polylines
from wmdistill.scene.map_builder import MapBuilder
from wmdistill.scene.scene import AgentKind, FeatureKind

_SAMPLES = 3000
_IN_LANE = 1.6  # m from a centre line
_MIN_IN_LANE = 0.6
_MAX_ON_EDGE = 0.2


def check_alignment(
    recording: Recording, builder: MapBuilder, path: Path, tracks: np.ndarray | None = None
) -> None:
    """Judged by the vehicles that move, or by `tracks` (a mask) among them."""
    judged = recording.kinds == AgentKind.VEHICLE if tracks is None else tracks
    states = recording.states[judged[recording.track]]
    speed = polylines.planar_length(states[:, 4:6])
    moving = np.flatnonzero(speed > 2)
    moving = moving[:: len(moving) // _SAMPLES + 1]
    if len(moving) < 20 or not builder.polylines:
        return
    origin = np.append(np.median(states[moving, :2], axis=0), 0)
    places, directions = states[moving, :2] - origin[:2], states[moving, 4:6] / speed[moving, None]

    def refuse(fault: str) -> InputError:
        return InputError(f"{path} does not line up with the tracks of {recording.name}: {fault}")

    driven = states[moving, :2]
    road_map = builder.within(driven.min(axis=0) - 50, driven.max(axis=0) + 50).build(origin)
    points = road_map.points[:, :2]
    low, high = points.min(axis=0, initial=np.inf) - 15, points.max(axis=0, initial=-np.inf) + 15
    # A map may cover only a part of what was recorded.
    covered = ((places > low) & (places < high)).all(axis=1)
    if covered.mean() < 0.1:
        x, y, _ = builder.polylines[0][0]
        raise refuse(
            f"they lie around ({origin[0]:.0f}, {origin[1]:.0f}), and it begins at ({x:.0f}, "
            f"{y:.0f}). Both must be in metres, in one frame"
        )
    places, directions = places[covered], directions[covered]

    def near(kind: FeatureKind, reach: float, turned: int) -> float | None:
        """The share of samples near such a feature: with it (1), against (-1) or any way."""
        segments = polylines.map_segments(road_map, np.flatnonzero(road_map.kind == kind))
        if not len(segments.feature):
            return None
        segments = polylines.subdivide(segments, 0.5)
        tree = KDTree(np.column_stack([segments.middle[:, :2], turned * segments.direction]))
        distance, _ = tree.query(np.column_stack([places, abs(turned) * directions]))
        return float((distance < reach).mean())

    in_lane = near(FeatureKind.LANE, _IN_LANE, 1)
    if in_lane is not None and in_lane < _MIN_IN_LANE:
        backwards = (near(FeatureKind.LANE, _IN_LANE, -1) or 0) >= _MIN_IN_LANE
        cause = (
            "its lanes are drawn against the traffic" if backwards else "is it shifted or turned?"
        )
        raise refuse(f"only {in_lane:.0%} of the driving is in a lane; {cause}")
    if (on_edge := near(FeatureKind.ROAD_EDGE, 0.7, 0) or 0) > _MAX_ON_EDGE:
        raise refuse(f"{on_edge:.0%} of the driving is on a road edge; is it shifted or turned?")
