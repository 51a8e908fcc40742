"""The map as drivers see it: short straight pieces, in layers that are searched separately."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from wmdistill.fusion import materialised
from wmdistill.scene import geometry, polylines, ragged
from wmdistill.scene.agents import Agents, Array
from wmdistill.scene.scene import FeatureKind, LaneType, LineType, RoadMap
from wmdistill.scene.spatial_index import SceneGrid, SpatialIndex, grid_nearest

REACH = 25.0
_TOLERANCE = 0.15
_LONGEST_PIECE = 9.7  # Not a round number: made-up roads would sit on the threshold.


class PieceKind(enum.IntEnum):
    LANE = 0
    BIKE_LANE = 1
    ROAD_EDGE = 2
    BROKEN_LINE = 3
    SOLID_LINE = 4
    YELLOW_LINE = 5
    STOP_SIGN = 6
    CROSSWALK = 7
    SPEED_BUMP = 8
    DRIVEWAY = 9


class Pieces(NamedTuple):
    """Straight pieces, placed by their middles. A stop sign has no length and no direction."""

    x: Array
    y: Array
    z: Array
    cos: Array
    sin: Array
    length: Array
    kind: Array  # PieceKind
    valid: Array

    def as_boxes(self, like: Agents) -> Agents:
        """Boxes of no width, for `box_separation`."""
        pose = {name: getattr(self, name) for name in ("x", "y", "cos", "sin", "length")}
        return like._replace(**pose, width=0.0)


class Layer(NamedTuple):
    kinds: tuple[FeatureKind, ...]
    visible: int  # How many of the nearest pieces a driver sees.


LANES = Layer((FeatureKind.LANE,), 12)
EDGES = Layer((FeatureKind.ROAD_EDGE,), 12)
MARKINGS = Layer(tuple(set(FeatureKind) - {FeatureKind.LANE, FeatureKind.ROAD_EDGE}), 8)


def _piece_kinds(road_map: RoadMap) -> np.ndarray:
    kind, subtype = road_map.kind, road_map.subtype
    lane, line = kind == FeatureKind.LANE, kind == FeatureKind.ROAD_LINE
    rules = {
        PieceKind.BIKE_LANE: lane & (subtype == LaneType.BIKE),
        PieceKind.YELLOW_LINE: line & (subtype >= LineType.BROKEN_YELLOW),
        PieceKind.SOLID_LINE: line & (subtype >= LineType.SOLID_WHITE),
        PieceKind.BROKEN_LINE: line,
    }
    for feature_kind in set(FeatureKind) - {FeatureKind.ROAD_LINE}:
        rules[PieceKind[feature_kind.name]] = kind == feature_kind
    return np.select(list(rules.values()), list(rules))


def index_layer(road_map: RoadMap, layer: Layer) -> tuple[np.ndarray, SceneGrid]:
    """One scene's pieces, as rows in the order of `Pieces`, and their grid."""
    features = np.flatnonzero(np.isin(road_map.kind, layer.kinds))
    segments = polylines.map_segments(road_map, features, _TOLERANCE)
    segments = polylines.subdivide(segments, _LONGEST_PIECE)
    kind = _piece_kinds(road_map)[segments.feature]
    table = np.column_stack([segments.middle, segments.direction, segments.length, kind])
    return table.astype(np.float32), grid_nearest(table[:, :2], layer.visible, REACH)


def ground_level(lanes: Sequence[Array], valid: Array, x: Array, y: Array, z: Array) -> Array:
    """The height of the nearest of `lanes` (x, y, z) on the level of `z`, or else `z`."""
    (lane_x, lane_y, lane_z), (x, y, z) = lanes, materialised((x, y, z))
    squared = (lane_x - x) ** 2 + (lane_y - y) ** 2
    usable = valid & (jnp.abs(lane_z - z) < 2.0) & (squared < 8.0**2)
    nearest = geometry.nearest(jnp.where(usable, squared, jnp.inf))
    return jnp.where(usable[nearest], lane_z[nearest], z)


class MapLayer(struct.PyTreeNode):
    table: Array  # [N, 7]
    rows: ragged.Rows  # Each scene's.
    index: SpatialIndex
    visible: int = struct.field(pytree_node=False)

    @classmethod
    def join(cls, scenes: Sequence[tuple[np.ndarray, SceneGrid]], layer: Layer) -> MapLayer:
        tables, grids = zip(*scenes, strict=True)
        index = SpatialIndex.join(grids, layer.visible)
        rows = ragged.Rows.of([len(table) for table in tables], layer.visible)
        return cls(ragged.concatenate(tables), rows, index, layer.visible)

    def whole(self, scene: Array) -> Pieces:
        items = self.rows.start[scene] + jnp.arange(self.rows.width)
        return self._pieces(items, self.rows.mask(scene))

    def nearest(self, scene: Array, x: Array, y: Array) -> Pieces:
        """The pieces whose middles are nearest to one point, within `REACH`."""
        x, y = materialised((x, y))
        items, listed = self.index.candidates(scene, x, y)
        squared = (self.table[items, 0] - x) ** 2 + (self.table[items, 1] - y) ** 2
        closeness, chosen = jax.lax.top_k(jnp.where(listed, -squared, -jnp.inf), self.visible)
        return self._pieces(items[chosen], closeness > -(REACH**2))

    def _pieces(self, items: Array, valid: Array) -> Pieces:
        *geometry, kind = materialised(self.table[items]).T
        return Pieces._make([*geometry, kind.astype(jnp.int8), valid])
