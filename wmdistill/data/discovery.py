"""Finds the logs below a path, tells their formats, and pairs tracks with maps."""

import re
from pathlib import Path
from typing import Literal, NamedTuple

from wmdistill import files
from wmdistill.data.readers import columns, tfrecord
from wmdistill.errors import InputError

_SPLIT_FOLDERS = {
    **dict.fromkeys(("training", "train"), "train"),
    **dict.fromkeys(("validation", "val"), "validation"),
    **dict.fromkeys(("testing", "test"), "test"),
}
_TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")
_MAP_SUFFIXES = (".geojson", ".json")


class Input(NamedTuple):
    format: Literal["womd", "interaction", "argoverse", "table"]
    paths: list[Path]  # The tracks.
    map: Path | None = None
    name: str = ""  # Of the recording, where the files do not hold one.
    split: str | None = None

    @property
    def files(self) -> list[Path]:
        return [*self.paths, *([self.map] if self.map else [])]


def find_inputs(source: Path, map_path: Path | None = None) -> tuple[list[Input], list[Path]]:
    """The inputs in a stable order, and the files that belong to none."""
    top, paths = source if source.is_dir() else source.parent, files.below(source)
    if map_path and not map_path.is_file():
        raise InputError(f"the map {map_path} does not exist")
    inputs = []
    for path in paths:
        if found := _recognise(path, top, map_path, named=path == source):
            inputs.append(found._replace(split=found.split or _folder_split(top, path)))
    if not inputs:
        raise InputError(f"{source} holds no TFRecord, CSV or Parquet files of tracks")
    if map_path and not any(found.map == map_path for found in inputs):
        raise InputError(f"--map={map_path} is for tables of tracks, and {source} has its own maps")
    used = {path for found in inputs for path in found.files}
    return inputs, [p for p in paths if p not in used and not p.name.startswith("validation-set-")]


def _recognise(path: Path, top: Path, map_path: Path | None, named: bool) -> Input | None:
    suffix = path.suffix.lower()
    if tfrecord.is_shard(path):
        return Input("womd", [path])
    if match := re.fullmatch(r"scenario_(.+)\.parquet", path.name):
        own_map = path.with_name(f"log_map_archive_{match[1]}.json")
        if own_map.exists() or re.fullmatch(r"[0-9a-f-]{36}", match[1]):
            return Input("argoverse", [path], own_map)
    if match := re.fullmatch(r"(vehicle|pedestrian)_tracks_(\d+)\.csv", path.name):
        vehicles = path.with_name(f"vehicle_tracks_{match[2]}.csv")
        return _interaction(path, map_path) if path == vehicles else None
    if suffix in _TABLE_SUFFIXES or ((named or suffix == ".txt") and _has_header(path)):
        if suffix != ".parquet" and not named and not _may_be_tracks(path):
            return None
        name = path.relative_to(top).with_suffix("").as_posix()
        return Input("table", [path], map_path or _map_beside(path), name)
    if named:
        raise InputError(f"{path} is not a TFRecord, CSV or Parquet file of tracks")
    return None


def _has_header(path: Path) -> bool:
    try:
        return columns.recognised(columns.find_header(path).names) >= set(columns.REQUIRED)
    except InputError:
        return False


def _may_be_tracks(path: Path) -> bool:
    """A table of something else is passed over; one that lacks a column or two is an error."""
    return len(columns.recognised(columns.find_header(path).names)) >= 2


def _map_beside(table: Path) -> Path | None:
    for suffix in _MAP_SUFFIXES:
        if (own := table.with_suffix(suffix)).is_file() and (suffix != ".json" or _is_geojson(own)):
            return own
    maps = sorted(path for path in table.parent.glob("*.[gG]eo[jJ][sS][oO][nN]"))
    # A map that is named after another table is that table's.
    maps = [m for m in maps if not any(m.with_suffix(s).exists() for s in _TABLE_SUFFIXES)] or maps
    if len(maps) > 1:
        raise InputError(
            f"{table} has several maps beside it; name its own {table.stem}.geojson, or use --map"
        )
    return maps[0] if maps else None


def _is_geojson(path: Path) -> bool:
    with path.open("rb") as file:
        return b"Feature" in file.read(4096)


def _interaction(path: Path, map_path: Path | None) -> Input:
    folder = path.absolute().parent
    location, above = folder.name, [folder, *folder.parents[:3]]
    places = [f / sub / f"{location}.osm" for f in above for sub in ("maps", ".")]
    own_map = map_path or next((place for place in places if place.is_file()), None)
    if own_map is None:
        raise InputError(f"{path} has no map: expected maps/{location}.osm in a folder above it")
    pedestrians = path.with_name(path.name.replace("vehicle", "pedestrian"))
    paths = [path, pedestrians] if pedestrians.exists() else [path]
    lists = sorted(found for f in above for found in f.glob("validation-set-list*.txt"))
    name = f"{location}/{path.stem}"
    split = ("validation" if name in _listed(lists[0]) else "train") if lists else None
    return Input("interaction", paths, own_map, name, split)


def _listed(path: Path) -> set[str]:
    """INTERACTION's validation list: each location's name, followed by its recordings."""
    names, location = set(), ""
    for word in path.read_text("utf-8-sig", errors="replace").split():
        if word.startswith("vehicle_tracks_"):
            names.add(f"{location}/{word.removesuffix('.csv')}")
        else:
            location = word
    return names


def _folder_split(top: Path, path: Path) -> str | None:
    """The split that the innermost folder names, looking no higher than the input."""
    for folder in reversed((top.absolute().name, *path.relative_to(top).parent.parts)):
        if split := _SPLIT_FOLDERS.get(folder.lower().removesuffix("_interactive")):
            return split
    return None
