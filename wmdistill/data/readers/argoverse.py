"""Reads an Argoverse 2 motion-forecasting scenario. Its tracks have no heights, so all is flat."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import shapely

from wmdistill.data.readers.alignment import check_alignment
from wmdistill.data.readers.map_files import read_json_map
from wmdistill.data.readers.recording import cut_scene, make_recording
from wmdistill.data.readers.table import KINDS
from wmdistill.errors import InputError
from wmdistill.scene import polylines
from wmdistill.scene.map_builder import MapBuilder
from wmdistill.scene.scene import (
    DT,
    PRESENT,
    STEPS,
    AgentKind,
    FeatureKind,
    LaneType,
    LineType,
    Scene,
)

_COLUMNS = {"position_x": "x", "position_y": "y", "velocity_x": "vx", "velocity_y": "vy"}
_SIZES = {"bus": (12.0, 2.6, 3.2), "motorcyclist": (2.1, 0.8, 1.6)}  # The others get the usual.
_SCORED = 2  # This `object_category`, and the focal track's above it.
_LINES = {
    "DASHED_WHITE": LineType.BROKEN_WHITE,
    "SOLID_WHITE": LineType.SOLID_WHITE,
    "DOUBLE_SOLID_WHITE": LineType.DOUBLE_WHITE,
    "DASHED_YELLOW": LineType.BROKEN_YELLOW,
    "DOUBLE_DASH_YELLOW": LineType.BROKEN_DOUBLE_YELLOW,
    "SOLID_YELLOW": LineType.SOLID_YELLOW,
    "DOUBLE_SOLID_YELLOW": LineType.DOUBLE_YELLOW,
    "DASH_SOLID_YELLOW": LineType.PASSING_DOUBLE_YELLOW,
    "SOLID_DASH_YELLOW": LineType.PASSING_DOUBLE_YELLOW,
}


def read_scene(path: Path, map_path: Path) -> Scene:
    """The last 91 of its 110 steps; or, of a test scenario, the last 11 of its 50."""
    try:
        road_map = _road_map(read_json_map(map_path))
    except (KeyError, TypeError, ValueError, AttributeError, shapely.errors.ShapelyError) as error:
        raise InputError(f"{map_path} is not an Argoverse 2 map: {error!r}") from None
    try:
        stored = pd.read_parquet(path).sort_values(["track_id", "timestep"])
        name, kinds = stored["scenario_id"].iloc[0], stored["object_type"]
        rows = stored.rename(columns=_COLUMNS).assign(
            time=stored["timestep"] * DT,
            track=pd.factorize(stored["track_id"])[0],
            type=[KINDS.get(kind, AgentKind.OTHER) for kind in kinds],
        )
        rows[["length", "width", "height"]] = [_SIZES.get(kind, (np.nan,) * 3) for kind in kinds]
        scored = set(stored["track_id"][stored["object_category"] >= _SCORED])
        focal, steps = stored["focal_track_id"].iloc[0], stored["timestep"].max() + 1
        recording = make_recording(name, [(rows, DT)])
    except (pyarrow.ArrowException, OSError, KeyError, IndexError, ValueError) as error:
        raise InputError(f"{path} is not a whole Argoverse 2 scenario: {error}") from None
    # Other vehicles may be in car parks, or beyond the scenario's part of the map.
    check_alignment(recording, road_map, map_path, recording.names == "AV")
    kept = STEPS if steps >= STEPS else PRESENT + 1
    scene = cut_scene(recording, name, max(steps - kept, 0), kept, road_map)
    names = np.array(scene.track_names)
    flags = {"is_sdc": ["AV"], "to_predict": list(scored), "of_interest": [focal]}
    tracks = scene.tracks._replace(**{flag: np.isin(names, own) for flag, own in flags.items()})
    return scene._replace(tracks=tracks)


def _points(points: list[dict[str, float]]) -> np.ndarray:
    return np.array([(point["x"], point["y"]) for point in points], float)


def _road_map(content: dict[str, Any]) -> MapBuilder:
    builder, segments = MapBuilder(), list(content["lane_segments"].values())
    lanes = {
        segment["id"]: builder.add(
            FeatureKind.LANE,
            _points(segment["centerline"]),
            LaneType.BIKE if segment["lane_type"] == "BIKE" else LaneType.STREET,
            id=segment["id"],
        )
        for segment in segments
    }
    centres = shapely.MultiLineString([points[:, :2] for points in builder.polylines])
    drawn = set()
    for segment in segments:
        lane = lanes[segment["id"]]
        for successor in filter(lanes.__contains__, segment["successors"]):
            builder.connect(lane, lanes[successor])
        if (left := lanes.get(segment["left_neighbor_id"])) is not None:
            own, other = (np.diff(builder.polylines[i][[0, -1]], axis=0) for i in (lane, left))
            if (own * other).sum() > 0:
                builder.side_by_side(lane, left)
        for side in ("left", "right"):
            mark, points = (
                segment[f"{side}_lane_mark_type"],
                _points(segment[f"{side}_lane_boundary"]),
            )
            # Two lanes list the line between them.
            if mark != "NONE" and (ends := frozenset(map(tuple, points[[0, -1]]))) not in drawn:
                drawn.add(ends)
                builder.add(FeatureKind.ROAD_LINE, points, _LINES.get(mark, LineType.UNKNOWN))
    for crossing in content["pedestrian_crossings"].values():
        outline = _points(crossing["edge1"] + crossing["edge2"][::-1])
        builder.add(FeatureKind.CROSSWALK, outline, id=crossing["id"])
    areas = [
        shapely.Polygon(_points(a["area_boundary"])) for a in content["drivable_areas"].values()
    ]
    # Growing the areas a little closes the seams between them.
    road = shapely.union_all(shapely.buffer(shapely.make_valid(areas), 0.02, join_style="mitre"))
    for ring in shapely.get_rings(shapely.get_parts(shapely.orient_polygons(road))):
        _add_edges(builder, shapely.get_coordinates(ring), centres)
    return builder


def _add_edges(builder: MapBuilder, ring: np.ndarray, centres: shapely.Geometry) -> None:
    """A side that a lane runs into is where the map was cut, not where the road ends."""
    sides = shapely.linestrings(np.stack([ring[:-1], ring[1:]], axis=1))
    cuts = np.flatnonzero(shapely.dwithin(sides, centres, 0.3))
    for points in np.split(ring, cuts + 1):
        if polylines.arc_lengths(points)[-1] > 0:
            builder.road_edge(points)
