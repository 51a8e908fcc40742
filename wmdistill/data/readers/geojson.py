"""Reads a GeoJSON map whose coordinates are metres."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import shapely
import shapely.geometry

from wmdistill.data.readers.map_files import read_json_map
from wmdistill.errors import InputError
from wmdistill.scene.map_builder import MapBuilder
from wmdistill.scene.scene import FeatureKind, LaneType, LineType

_SPEED_LIMITS = {"speed_limit": 1.0, "speed_limit_kmh": 1 / 3.6, "speed_limit_mph": 0.44704}
_TOP_LIMIT = 45.0  # m/s
_KINDS = {
    "lane": (FeatureKind.LANE, LaneType.STREET),
    "bike_lane": (FeatureKind.LANE, LaneType.BIKE),
    "road_edge": (FeatureKind.ROAD_EDGE, 1),
    "road_line": (FeatureKind.ROAD_LINE, LineType.BROKEN_WHITE),
    "solid_line": (FeatureKind.ROAD_LINE, LineType.SOLID_WHITE),
    "stop_sign": (FeatureKind.STOP_SIGN, 0),
    "crosswalk": (FeatureKind.CROSSWALK, 0),
    "speed_bump": (FeatureKind.SPEED_BUMP, 0),
    "driveway": (FeatureKind.DRIVEWAY, 0),
}


def read_map(path: Path) -> MapBuilder:
    content = read_json_map(path)
    features = content.get("features") if isinstance(content, dict) else None
    if not isinstance(features, list):
        raise InputError(f"{path} is not a GeoJSON FeatureCollection")
    builder = MapBuilder()
    lane_named: dict[str, int] = {}
    leads_to: dict[int, list[str]] = {}
    for number, feature in enumerate(features, 1):
        try:
            properties = {k.strip().lower(): v for k, v in (feature["properties"] or {}).items()}
            added = _add(builder, feature["geometry"], properties)
        except InputError as error:
            raise InputError(f"{path}, feature {number}: {error}") from None
        except (
            KeyError,
            TypeError,
            ValueError,
            AttributeError,
            shapely.errors.ShapelyError,
        ) as error:
            raise InputError(f"{path}, feature {number} is not valid GeoJSON: {error}") from None
        name, successors = properties.get("id", feature.get("id")), properties.get("successors")
        if added and builder.kinds[added[0]] == FeatureKind.LANE:
            if name is not None and lane_named.setdefault(str(name), added[0]) != added[0]:
                raise InputError(f"{path}, feature {number}: another lane has the id {name}")
            if successors is not None:
                listed = successors if isinstance(successors, list) else [successors]
                leads_to[added[-1]] = list(map(str, listed))
    for lane, names in leads_to.items():
        for name in names:
            if name not in lane_named:
                raise InputError(
                    f"{path}: a lane has the successor {name}, which no lane has as id"
                )
            builder.connect(lane, lane_named[name])
    builder.link_by_geometry(settled=leads_to)
    return builder


def _add(builder: MapBuilder, geometry: Any, properties: dict[str, Any]) -> list[int]:
    label = (
        str(properties.get("kind", properties.get("type", ""))).strip().lower().replace(" ", "_")
    )
    if label not in _KINDS:
        raise InputError(f"its property 'kind' is '{label}', not one of: {', '.join(_KINDS)}")
    kind, subtype = _KINDS[label]
    limits = (float(properties.get(name) or 0) * unit for name, unit in _SPEED_LIMITS.items())
    if not (math.isfinite(limit := sum(limits)) and 0 <= limit <= _TOP_LIMIT):
        raise InputError(f"a speed limit of {limit:g} m/s; for km/h, use speed_limit_kmh")
    added = []
    for part in shapely.get_parts(shapely.geometry.shape(geometry)):
        if kind == FeatureKind.LANE and part.geom_type != "LineString":
            raise InputError(f"a lane is the LineString of its centre, not a {part.geom_type}")
        for line in shapely.get_rings(part) if part.geom_type == "Polygon" else [part]:
            points = shapely.get_coordinates(line, include_z=line.has_z)
            if not np.isfinite(points).all():
                raise InputError("a coordinate is not a finite number")
            if len(points):
                added.append(builder.add(kind, points, subtype, limit))
    return added
