"""A film as a GIF or an MP4, or one step of it as a PNG."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from wmdistill.report.films import Film
from wmdistill.report.style import DRIVEN, FAILED, FEATURE_STYLES, SIGNAL_COLOURS, outlines
from wmdistill.scene.scene import DT, PRESENT

_PANEL, _WHOLE_SCENE = 480, 800  # pixels
_MARGIN = 12.0  # m


def write_video(path: Path, film: Film, step: int = PRESENT) -> None:
    """The suffix says which."""
    frames, suffix = _frames(film), path.suffix.lower()
    if suffix == ".gif":
        frames[0].save(path, save_all=True, append_images=frames[1:], duration=1000 * DT, loop=0)
    elif suffix == ".mp4":
        _write_mp4(path, frames)
    else:
        frames[np.clip(step - film.first_step, 0, len(frames) - 1)].save(path)


def _write_mp4(path: Path, frames: list[Image.Image]) -> None:
    import av

    with path.open("wb") as file, av.open(file, "w", "mp4") as container:
        size: Any = {"width": frames[0].width, "height": frames[0].height}
        stream = container.add_stream("libx264", round(1 / DT), {"preset": "veryfast"}, **size)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())


def _frames(film: Film) -> list[Image.Image]:
    side, shown = (_PANEL, film.watched) if film.watched else (_WHOLE_SCENE, slice(None))
    seen = np.concatenate([shot.poses[:, shown, :2] for shot in film.shots.values()])
    low, high = np.nanmin(seen, axis=(0, 1)), np.nanmax(seen, axis=(0, 1))
    scale = side / ((high - low).max() + 2 * _MARGIN) * np.array([1, -1])

    def pixels(points: np.ndarray) -> np.ndarray:
        return np.asarray((points[..., :2] - (low + high) / 2) * scale + side / 2)

    pen, road_map = (
        ImageDraw.Draw(ground := Image.new("P", (side, side), "white")),
        film.scene.road_map,
    )
    for feature, kind in enumerate(road_map.kind):
        if kind in FEATURE_STYLES and len(line := pixels(road_map.polyline(feature))) > 1:
            pen.line(line.ravel().tolist(), FEATURE_STYLES[kind][0])
    pen.rectangle([0, 0, side - 1, side - 1], outline="grey")
    # With every colour in its palette, panels can be pasted together as they are.
    for colour in sorted({"black", DRIVEN, FAILED, *SIGNAL_COLOURS, *film.colours}):
        pen.point([-1, -1], colour)

    lights = pixels(film.scene.signals.stop_point)
    frames = [ground.resize((side * len(film.shots), side)) for _ in seen[:: len(film.shots)]]
    for place, (title, shot) in enumerate(film.shots.items()):
        boxes = pixels(outlines(shot.poses[..., :2], shot.poses[..., 2], film.sizes))
        for step, frame in enumerate(frames):
            pen, colours = ImageDraw.Draw(panel := ground.copy()), list(film.colours)
            for point, state in zip(lights, shot.signals[step], strict=True):
                pen.ellipse([*point - 2, *point + 2], SIGNAL_COLOURS[state])
            for car in film.watched[:1]:
                colours[car] = FAILED if shot.failed[step] else colours[car]
                pen.line(pixels(shot.poses[: step + 1, car]).ravel().tolist(), colours[car])
            for agent in np.flatnonzero(~np.isnan(boxes[step, :, 0, 0])):
                pen.polygon(boxes[step, agent].ravel().tolist(), colours[agent])
            time = (film.first_step + step - PRESENT) * DT
            caption = f"{title}, {time:.1f} s" + ": failed" * bool(shot.failed[step])
            pen.text((8, 6), caption, "black", font_size=14)
            frame.paste(panel, (place * side, 0))
    return frames
