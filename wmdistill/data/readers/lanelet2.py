"""Reads a Lanelet2 map into the frame of INTERACTION's tracks."""

from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
import pyproj
import shapely

from wmdistill.data.readers.map_files import map_bytes
from wmdistill.errors import InputError
from wmdistill.scene import polylines
from wmdistill.scene.map_builder import MapBuilder
from wmdistill.scene.scene import FeatureKind, LaneType, LineType

_EDGES = {"curbstone", "road_border", "guard_rail", "wall", "fence"}
_STOP_SIGNS = {"usR1-1", "de206"}
_SPEED_UNITS = {"mph": 0.44704, "kmh": 1 / 3.6, "km/h": 1 / 3.6}
_LANES = {"road": LaneType.STREET, "highway": LaneType.FREEWAY, "bicycle_lane": LaneType.BIKE}


def read_map(path: Path) -> MapBuilder:
    try:
        return _Osm(ElementTree.fromstring(map_bytes(path))).road_map()
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is not valid XML: {error}") from None
    except (KeyError, IndexError, ValueError) as error:
        raise InputError(f"{path} is not a whole Lanelet2 map: {error!r}") from None


def _tags(element: Element) -> dict[str, str]:
    return {tag.attrib["k"]: tag.attrib["v"] for tag in element.iter("tag")}


def _members(relation: Element, role: str) -> list[str]:
    return [m.attrib["ref"] for m in relation.iter("member") if m.get("role") == role]


class _Osm:
    def __init__(self, root: Element) -> None:
        nodes, self.ways, self.relations = (
            {e.attrib["id"]: e for e in root.iter(name) if e.get("action") != "delete"}
            for name in ("node", "way", "relation")
        )
        # The tracks are in UTM zone 31, less the place of latitude and longitude (0, 0).
        project = pyproj.Proj(proj="utm", zone=31, ellps="WGS84")
        degrees = np.array([(n.attrib["lon"], n.attrib["lat"]) for n in nodes.values()], float)
        places = np.column_stack(project(degrees[:, 0], degrees[:, 1])) - project(0, 0)
        self.places = dict(zip(nodes, places, strict=True))

    def line(self, way: str) -> np.ndarray:
        places = [self.places[node.attrib["ref"]] for node in self.ways[way].iter("nd")]
        return np.reshape(places, (-1, 2))

    def road_map(self) -> MapBuilder:
        builder, lanes = MapBuilder(), {}
        for name, relation in self.relations.items():
            tags = _tags(relation)
            subtype = _LANES.get(tags.get("subtype", "road"))
            if tags.get("type") == "lanelet" and subtype:
                centre, limit = self._centre(relation), self._speed_limit(relation)
                lanes[name] = builder.add(FeatureKind.LANE, centre, subtype, limit, int(name))
                if tags.get("one_way") == "no":
                    builder.add(FeatureKind.LANE, centre[::-1], subtype, limit, int(name))
        builder.link_by_geometry()
        for name, way in self.ways.items():
            if (marking := _marking(_tags(way))) and len(points := self.line(name)):
                builder.add(marking[0], points, marking[1], id=int(name))
        for relation in self.relations.values():
            self._add_stop_signs(builder, relation, lanes)
        return builder

    def _centre(self, lanelet: Element) -> np.ndarray:
        left, right = (self._bound(_members(lanelet, side)) for side in ("left", "right"))
        # Bounds are stored in either direction, so only the sides say which way the traffic goes.
        gaps = polylines.planar_length(left[[0, -1], None] - right[[0, -1]])
        if gaps.trace() > gaps[::-1].trace():
            right = right[::-1]
        if shapely.LinearRing(np.concatenate([left, right[::-1]])).is_ccw:
            left, right = left[::-1], right[::-1]
        count = int(polylines.arc_lengths(left)[-1]) + 2
        return (polylines.resample(left, count) + polylines.resample(right, count)) / 2

    def _bound(self, ways: list[str]) -> np.ndarray:
        merged = shapely.line_merge(shapely.MultiLineString([self.line(way) for way in ways]))
        points: np.ndarray = shapely.get_coordinates(merged)
        return points

    def _speed_limit(self, lanelet: Element) -> float:
        for rule in _members(lanelet, "regulatory_element"):
            sign = (
                _tags(self.relations[rule]).get("sign_type", "") if rule in self.relations else ""
            )
            for unit, metres_per_second in _SPEED_UNITS.items():
                if sign.endswith(unit):
                    return float(sign.removesuffix(unit)) * metres_per_second
        return 0.0

    def _add_stop_signs(self, builder: MapBuilder, rule: Element, lanes: dict[str, int]) -> None:
        signs = {
            _tags(self.ways[w]).get("subtype") for w in _members(rule, "refers") if w in self.ways
        }
        if not (signs & _STOP_SIGNS or _tags(rule).get("subtype") == "all_way_stop"):
            return
        lines = shapely.MultiLineString([self.line(way) for way in _members(rule, "ref_line")])
        for lane in (lanes[name] for name in _members(rule, "yield") if name in lanes):
            start, end = builder.polylines[lane][[0, -1], :2]
            if shapely.Point(start).distance(lines) < shapely.Point(end).distance(lines):
                builder.stop_sign(start, [lane])
            else:
                builder.stop_sign(end, builder.successors_of(lane))


def _marking(tags: dict[str, str]) -> tuple[FeatureKind, int] | None:
    kind = tags.get("type")
    if kind in _EDGES:
        return FeatureKind.ROAD_EDGE, 1
    if kind in ("pedestrian_marking", "zebra_marking"):
        return FeatureKind.CROSSWALK, 0
    if kind in ("line_thin", "line_thick"):
        style = {"dashed": "BROKEN", "solid_solid": "DOUBLE"}.get(tags.get("subtype", ""), "SOLID")
        colour = "YELLOW" if tags.get("color") == "yellow" else "WHITE"
        return FeatureKind.ROAD_LINE, LineType[f"{style}_{colour}"]
    return None
