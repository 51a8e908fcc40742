"""Road edges at full resolution, for the exact test of whether a box crosses one."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from flax import struct

from wmdistill.fusion import materialised
from wmdistill.scene import geometry, polylines, ragged
from wmdistill.scene.agents import Agents, Array
from wmdistill.scene.scene import FeatureKind, RoadMap
from wmdistill.scene.spatial_index import SceneGrid, SpatialIndex, grid_within

_RUN = 8  # Segments that are stored and indexed together.
LONGEST_SEGMENT = 0.75


def edge_segments(road_map: RoadMap) -> polylines.Segments:
    features = np.flatnonzero(road_map.kind == FeatureKind.ROAD_EDGE)
    segments = polylines.map_segments(road_map, features)
    return polylines.subdivide(segments.take(segments.length > 0), LONGEST_SEGMENT)


def index_edges(road_map: RoadMap, box_radius: float) -> tuple[np.ndarray, SceneGrid]:
    """Runs of edge points [N, 3, run + 1], and a grid for boxes of up to `box_radius`."""
    segments = edge_segments(road_map)
    members = polylines.runs(segments.feature, _RUN)
    points = np.concatenate([segments.start[members[:, :1]], segments.end[members]], axis=1)
    centres = points[:, _RUN // 2, :2]
    run_radius = polylines.planar_length(points[..., :2] - centres[:, None]).max(initial=0)
    return points.transpose(0, 2, 1), grid_within(centres, box_radius + run_radius)


class RoadEdges(struct.PyTreeNode):
    runs: Array
    index: SpatialIndex

    @classmethod
    def join(cls, scenes: Sequence[tuple[np.ndarray, SceneGrid]]) -> RoadEdges:
        runs, grids = zip(*scenes, strict=True)
        return cls(ragged.concatenate(runs), SpatialIndex.join(grids, 1))

    def crossed_by(self, scene: Array, box: Agents) -> Array:
        """Whether one box touches an edge on its own level."""
        items, listed = self.index.candidates(scene, box.x, box.y)
        box, runs = materialised((box, self.runs[items]))
        points = jnp.moveaxis(runs, 1, 0)
        touches = geometry.box_touches_edge(box, points[..., :-1], points[..., 1:])
        return (touches & listed[:, None]).any()
