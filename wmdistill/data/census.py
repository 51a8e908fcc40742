"""What scenes hold, and how their own logs fare under the benchmark's rules."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from tabulate import tabulate

from wmdistill.scene import geometry
from wmdistill.scene.agents import logged_boxes
from wmdistill.scene.episodes import is_episode
from wmdistill.scene.road_edges import LONGEST_SEGMENT, edge_segments
from wmdistill.scene.scene import DT, PRESENT, Scene


def has_future(scene: Scene) -> bool:
    return bool(scene.tracks.valid[:, PRESENT + 1 :].any())


def take_census(scene: Scene) -> dict[str, int]:
    cars = np.flatnonzero(is_episode(scene.tracks) & scene.is_subject)
    collides, leaves = _log_failures(scene, cars) if len(cars) else (0, 0)
    return {
        "scenes": 1,
        "history_only": not has_future(scene),
        "agents": len(scene.tracks.id),
        "episodes": len(cars),
        "steps": int(scene.tracks.valid[:, PRESENT + 1 :].any(axis=0).sum()),
        "log_collides": collides,
        "log_leaves_road": leaves,
    }


def _log_failures(scene: Scene, cars: np.ndarray) -> tuple[int, int]:
    agents = logged_boxes(scene.tracks)
    future = agents.take(slice(PRESENT + 1, None))
    first_seen = agents.valid.argmax(axis=0) - PRESENT - 1
    edges = edge_segments(scene.road_map)
    tree = KDTree(edges.middle[:, :2], balanced_tree=False, compact_nodes=False)
    collides = leaves = 0
    for car in cars:
        box = future.take((slice(None), [car]))
        size = {name: getattr(agents, name)[PRESENT, car] for name in ("length", "width")}
        box = box._replace(**{name: np.full_like(box.x, value) for name, value in size.items()})
        overlaps = future.valid & geometry.boxes_collide(box, future)
        overlaps[:, car] = False
        excused = (first_seen >= 0) & overlaps[first_seen.clip(0), np.arange(len(first_seen))]
        collides += bool(overlaps[:, ~excused].any())

        reach = (np.hypot(*size.values()) + LONGEST_SEGMENT) / 2
        near = tree.query_ball_point(np.hstack([box.x, box.y]), reach)
        steps = np.repeat(np.arange(len(near)), list(map(len, near)))
        sides = edges.take(np.concatenate(near).astype(int))
        touches = geometry.box_touches_edge(box.take((steps, 0)), sides.start.T, sides.end.T)
        leaves += bool(touches.any())
    return collides, leaves


def census_report(summary: Mapping[str, Any]) -> str:
    def row(split: str, census: Mapping[str, int]) -> list[Any]:
        episodes = census["episodes"]
        faults = census["log_collides"], census["log_leaves_road"]
        rates = [f"{count / episodes:.1%}" if episodes else "-" for count in faults]
        hours = f"{census['steps'] * DT / 3600:.3f}"
        return [split, census["scenes"], census["agents"], episodes, hours, *rates]

    splits = summary["splits"]
    headings = ["split", "scenes", "agents", "episodes", "hours", "log collides", "log off-road"]
    table = tabulate(
        [row(*item) for item in splits.items()], headings, "github", disable_numparse=True
    )
    counts = {
        **summary["notes"],
        "scenes hold only history, and cannot be trained on or scored": sum(
            census["history_only"] for census in splits.values()
        ),
        "scenes were done by an interrupted run": summary["resumed"],
    }
    notes = [f"{count} {note}" for note, count in counts.items() if count]
    return "\n".join(
        [table, *[""] * bool(notes), *notes, *(f"  {f}" for f in summary["faults"][:10])]
    )
