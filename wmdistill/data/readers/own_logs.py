"""A user's own logs: a table of tracks, with or without a GeoJSON map."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from wmdistill.data.readers.alignment import check_alignment
from wmdistill.data.readers.geojson import read_map
from wmdistill.data.readers.recording import cut_scenes, make_recording, tidy_rows
from wmdistill.data.readers.table import read_table
from wmdistill.scene.map_builder import MapBuilder
from wmdistill.scene.scene import Scene


def read_scenes(
    path: Path, name: str, map_path: Path | None, notes: Counter[str]
) -> Iterator[Scene]:
    table = read_table(path, notes)
    road_map = read_map(map_path) if map_path else MapBuilder()
    if not map_path:
        notes["tables without a map: no routes, and no road edges"] += 1
    elif "z" not in table.rows or not any(points[:, 2].any() for points in road_map.polylines):
        # With heights on one side only, the tracks would pass over or under every road edge.
        table.rows["z"] = 0.0
        road_map.flatten()
    parts = table.rows.groupby("recording") if "recording" in table.rows else [(name, table.rows)]
    for recording_name, rows in parts:
        full_name = name if rows is table.rows else f"{name}/{recording_name}"
        recording = make_recording(full_name, [tidy_rows(table, rows, notes)])
        if map_path:
            check_alignment(recording, road_map, map_path)
        yield from cut_scenes(recording, road_map, notes)
