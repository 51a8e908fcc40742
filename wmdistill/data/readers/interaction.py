"""Reads a recording of the INTERACTION data set, with its map and its pedestrians."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from wmdistill.data.readers import lanelet2
from wmdistill.data.readers.alignment import check_alignment
from wmdistill.data.readers.recording import cut_scenes, make_recording, tidy_rows
from wmdistill.data.readers.table import read_table
from wmdistill.scene.scene import Scene


def read_scenes(
    tables: list[Path], name: str, map_path: Path, notes: Counter[str]
) -> Iterator[Scene]:
    """`tables` are the vehicles' file and, if there is one, the pedestrians'."""
    parts = []
    for path in tables:
        # Some recordings have a pedestrians' file with nobody in it.
        if path == tables[0] or len(path.read_bytes().split()) > 1:
            table = read_table(path, notes, expected=["frame_id"])
            parts.append(tidy_rows(table, table.rows, notes))
    recording, road_map = make_recording(name, parts), lanelet2.read_map(map_path)
    check_alignment(recording, road_map, map_path)
    yield from cut_scenes(recording, road_map, notes)
