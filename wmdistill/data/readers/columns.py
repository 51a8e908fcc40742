"""What the columns of a table of tracks may be called, and where its header is."""

import csv
import itertools
import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from wmdistill.errors import InputError

REQUIRED = ("track_id", "time", "x", "y")
_HEADER_LINES = 50
_DELIMITERS = ",;\t|"

_METRES = {"m": 1.0, "metres": 1.0, "meters": 1.0}
_SPEEDS = {"mps": 1.0, "m_s": 1.0, "kmh": 1 / 3.6, "km_h": 1 / 3.6, "mph": 0.44704}
_TIMES = {"s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e-3, "us": 1e-6, "micros": 1e-6, "ns": 1e-9}
_ANGLES = {"rad": 1.0, "radians": 1.0, "deg": math.pi / 180, "degrees": math.pi / 180}
# Each field's names, the best first, and the units that may follow a name.
_FIELDS: dict[str, tuple[tuple[str, ...], dict[str, float]]] = {
    "recording": (("recording", "recording_id", "scene_id", "scenario_id", "case_id"), {}),
    "track_id": (("track_id", "agent_id", "object_id", "vehicle_id", "track", "id"), {}),
    "time": (("time", "timestamp", "t"), _TIMES),
    "type": (("type", "agent_type", "object_type", "class", "kind"), {}),
    "x": (("x", "position_x", "center_x"), _METRES),
    "y": (("y", "position_y", "center_y"), _METRES),
    "z": (("z", "position_z", "center_z"), _METRES),
    "heading": (("heading", "yaw", "psi"), _ANGLES),
    "vx": (("vx", "velocity_x"), _SPEEDS),
    "vy": (("vy", "velocity_y"), _SPEEDS),
    "length": (("length",), _METRES),
    "width": (("width",), _METRES),
    "height": (("height",), _METRES),
}


class Column(NamedTuple):
    position: int
    name: str  # As the file has it.
    unit: float | None  # In SI units, where the name says so.


def _bare(name: str) -> str:
    """'Time (ms)', 'time_ms' and 'timeMs' are one name."""
    return re.sub(r"[\W_]", "", name.lower().replace("°", "deg").replace("µ", "u"))


_MEANINGS = {
    _bare(name + suffix): (field, rank, unit)
    for field, (names, units) in _FIELDS.items()
    for rank, name in enumerate(names)
    for suffix, unit in {"": None, **units}.items()
}


def recognised(names: Iterable[str]) -> set[str]:
    return {_MEANINGS[bare][0] for bare in map(_bare, names) if bare in _MEANINGS}


def match_columns(path: Path, names: list[str]) -> dict[str, Column]:
    ranked: dict[tuple[int, str], Column] = {}
    for position, name in enumerate(names):
        if meaning := _MEANINGS.get(_bare(name)):
            field, rank, unit = meaning
            if twin := ranked.get((rank, field)):
                raise InputError(f"{path}: both '{twin.name}' and '{name}' give {field}; keep one")
            ranked[rank, field] = Column(position, name.strip(), unit)
    columns = {field: ranked[rank, field] for rank, field in sorted(ranked, reverse=True)}
    missing = [field for field in REQUIRED if field not in columns]
    missing += [b for a, b in (("vx", "vy"), ("vy", "vx")) if a in columns and b not in columns]
    if missing:
        found = ", ".join(name.strip() for name in names[:20])[:300]
        raise InputError(f"{path} has no column for {', '.join(missing)}; its columns are: {found}")
    return columns


class Header(NamedTuple):
    lines_before: int
    delimiter: str
    names: list[str]


def find_header(path: Path) -> Header:
    """Of a CSV file's first lines, the one that names the most columns."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = list(itertools.islice(iter(lambda: file.readline(1 << 16), ""), _HEADER_LINES))
    if any("\0" in line for line in lines):
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8")
    if not any(line.strip() for line in lines):
        raise InputError(f"{path} is empty")
    options = [
        Header(
            number, delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        )
        for number, line in enumerate(lines)
        for delimiter in _DELIMITERS
    ]
    return max(options, key=lambda header: len(recognised(header.names)))
