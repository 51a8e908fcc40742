"""Rollouts of one scene, side by side, as a GIF."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from wmdistill.report.picture import FEATURE_STYLES, outlines, signal_colour
from wmdistill.scene.scene import DT, PRESENT, Scene

_SIDE = 480  # pixels
_MARGIN = 12.0  # m


class Shot(NamedTuple):
    poses: np.ndarray  # [T, A, 3]: x and y from the scene's origin, and heading
    sizes: np.ndarray  # [A, 2 or more]
    colours: Sequence[str]


def write_video(path: Path, scene: Scene, shots: Mapping[str, Shot], watched: np.ndarray) -> None:
    """The view holds all of the points `watched` [N, 2]. Signals are as at the present."""
    centre = (watched.min(axis=0) + watched.max(axis=0)) / 2
    scale = _SIDE / (np.ptp(watched, axis=0).max() + 2 * _MARGIN) * np.array([1, -1])

    def pixels(points: np.ndarray) -> np.ndarray:
        return np.asarray((points[..., :2] - centre) * scale + _SIDE / 2)

    ground = Image.new("P", (_SIDE, _SIDE), "white")
    pen = ImageDraw.Draw(ground)
    for feature, kind in enumerate(scene.road_map.kind):
        if kind in FEATURE_STYLES and len(line := pixels(scene.road_map.polyline(feature))) > 1:
            pen.line(line.ravel().tolist(), FEATURE_STYLES[kind][0])
    for point, state in zip(pixels(scene.signals.stop_point), scene.signals.state, strict=True):
        pen.ellipse([*point - 2, *point + 2], signal_colour(state[PRESENT]))
    pen.rectangle([0, 0, _SIDE - 1, _SIDE - 1], outline="grey")
    # With every colour in its palette, panels can be pasted together as they are.
    for colour in sorted({"black"}.union(*(shot.colours for shot in shots.values()))):
        pen.point([-1, -1], colour)

    boxes = [pixels(outlines(s.poses[..., :2], s.poses[..., 2], s.sizes)) for s in shots.values()]
    frames = [ground.resize((_SIDE * len(shots), _SIDE)) for _ in boxes[0]]
    for step, frame in enumerate(frames):
        for place, (title, shot) in enumerate(shots.items()):
            pen = ImageDraw.Draw(panel := ground.copy())
            for box, colour in zip(boxes[place][step], shot.colours, strict=True):
                pen.polygon(box.ravel().tolist(), colour)
            pen.text((8, 6), f"{title}, {(step + 1) * DT:.1f} s", "black", font_size=14)
            frame.paste(panel, (place * _SIDE, 0))
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=1000 * DT, loop=0)
