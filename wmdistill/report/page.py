"""One HTML file with a table, charts and films. It needs nothing else, and no network."""

import html
import importlib.resources
import json
from collections.abc import Mapping, Sequence
from string import Template
from typing import Any, NamedTuple

import numpy as np

from wmdistill import files
from wmdistill.report.films import Film
from wmdistill.report.style import FAILED, FEATURE_STYLES, SIGNAL_COLOURS
from wmdistill.scene import polylines
from wmdistill.scene.scene import PRESENT

NAME = "report.html"
_SIGHT = 70.0  # m around the followed agent


class Line(NamedTuple):
    x: Any
    y: Any
    band: Any = None  # [N, 2]


class Chart(NamedTuple):
    title: str
    x_label: str
    lines: Mapping[str, Line]


def write_page(
    path: files.PathLike,
    title: str,
    caption: str,
    table: str,
    charts: Sequence[Chart],
    films: Sequence[Film],
) -> None:
    """`table` is HTML. All other text is shown as it is."""
    content = {
        "charts": [
            chart._asdict()
            | {"lines": [[n, *map(_numbers, own)] for n, own in chart.lines.items()]}
            for chart in charts
            if chart.lines
        ],
        "films": [_film(film) for film in films],
        "signal_colours": SIGNAL_COLOURS,
        "failed_colour": FAILED,
    }
    folder = importlib.resources.files("wmdistill.report")
    page = Template((folder / "page.html").read_text("utf-8")).substitute(
        title=html.escape(title),
        caption=html.escape(caption),
        table=table,
        content=json.dumps(content, separators=(",", ":"), allow_nan=False).replace("<", r"\u003c"),
        script=(folder / "page.js").read_text("utf-8"),
    )
    with files.writing(str(path)), files.staged(path) as draft:
        draft.write_text(page, "utf-8")


def _numbers(values: Any, decimals: int = 4) -> Any:
    """Nested lists, with None for what is not finite."""
    rounded = np.round(np.asarray(values, float), decimals)
    return np.where(np.isfinite(rounded), rounded.astype(object), np.array(None)).tolist()


def _film(film: Film) -> dict[str, Any]:
    """Only what comes within sight."""
    car, road_map, shots = film.watched[0], film.scene.road_map, film.shots.values()
    poses = np.concatenate([shot.poses[..., :2] for shot in shots])
    agents = np.flatnonzero((polylines.planar_length(poses - poses[:, [car]]) < _SIGHT).any(axis=0))
    segments = polylines.map_segments(road_map, np.arange(len(road_map.kind)), 0.05)
    reach = polylines.planar_length(segments.middle[:, None, :2] - poses[::10, car]).min(axis=1)
    segments = segments.take(reach < _SIGHT + segments.length / 2)
    ends, kinds = (
        np.hstack([segments.start[:, :2], segments.end[:, :2]]),
        road_map.kind[segments.feature],
    )
    return {
        "title": film.title,
        "first_step": film.first_step - PRESENT,
        "map": [[*style, _numbers(ends[kinds == k], 2)] for k, style in FEATURE_STYLES.items()],
        "lights": _numbers(film.scene.signals.stop_point[:, :2], 2),
        "sizes": _numbers(film.sizes[agents], 2),
        "colours": [film.colours[agent] for agent in agents.tolist()],
        "car": agents.tolist().index(car),
        "shots": [
            {
                "title": title,
                "poses": _numbers(shot.poses[:, agents], 2),
                "signals": shot.signals.tolist(),
                "failed": shot.failed.tolist(),
                **{name: _numbers(values, 2) for name, values in shot.plans.items()},
            }
            for title, shot in film.shots.items()
        ],
    }
