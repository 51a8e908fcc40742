"""Still pictures of scenes, seen from above."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure

from wmdistill.report.style import FEATURE_STYLES, SIGNAL_COLOURS, agent_colours, outlines
from wmdistill.scene.scene import PRESENT, FeatureKind, Scene

_MARGIN = 15.0  # m around the tracks


def scene_figure(scene: Scene, step: int = PRESENT) -> Figure:
    figure = Figure(figsize=(10, 10), layout="tight")
    draw_scene(figure.add_subplot(), scene, step)
    return figure


def draw_scene(axes: Axes, scene: Scene, step: int = PRESENT) -> None:
    """The map, every track, and the boxes and signals at `step`, in the source's world frame."""
    origin, tracks = scene.origin[:2], scene.tracks
    _draw_map(axes, scene, step)
    position = np.where(tracks.valid[..., None], tracks.position[..., :2] + origin, np.nan)
    colours = np.array(agent_colours(tracks.kind, tracks.is_sdc))
    axes.add_collection(LineCollection(list(position), colors=colours.tolist(), linewidths=0.9))

    boxes = outlines(position[:, step], tracks.heading[:, step], tracks.size[:, step])
    there = tracks.valid[:, step]
    axes.add_collection(
        PolyCollection(list(boxes[there]), color=colours[there].tolist(), alpha=0.7)
    )

    seen = position[tracks.valid]
    (left, bottom), (right, top) = seen.min(axis=0) - _MARGIN, seen.max(axis=0) + _MARGIN
    axes.set(xlim=(left, right), ylim=(bottom, top), aspect="equal", xlabel="x (m)", ylabel="y (m)")
    axes.ticklabel_format(useOffset=False, style="plain")
    axes.set_title(f"{scene.id}, step {step}", parse_math=False)


def _draw_map(axes: Axes, scene: Scene, step: int) -> None:
    road_map, origin = scene.road_map, scene.origin[:2]

    def shapes(kind: FeatureKind) -> list[np.ndarray]:
        features = np.flatnonzero(road_map.kind == kind).tolist()
        return [road_map.polyline(feature)[:, :2] + origin for feature in features]

    for kind, (colour, width) in FEATURE_STYLES.items():
        closed = kind > FeatureKind.STOP_SIGN
        lines = PolyCollection(
            shapes(kind), closed=closed, facecolors="none", edgecolors=colour, linewidths=width
        )
        axes.add_collection(lines)
    for sign in shapes(FeatureKind.STOP_SIGN):
        axes.plot(*sign.T, marker="8", color="darkred", markersize=5)
    for point, state in zip(scene.signals.stop_point, scene.signals.state[:, step], strict=True):
        axes.plot(*(point[:2] + origin), marker="o", color=SIGNAL_COLOURS[state], markersize=4)
