"""Opens the map files that come beside tracks."""

import json
from pathlib import Path
from typing import Any

from wmdistill.errors import InputError

MAX_MAP_BYTES = 256 << 20


def map_bytes(path: Path) -> bytes:
    if not path.is_file():
        raise InputError(f"the map {path} does not exist")
    if path.stat().st_size > MAX_MAP_BYTES:
        raise InputError(f"{path} is larger than the limit for a map, {MAX_MAP_BYTES >> 20} MiB")
    return path.read_bytes()


def read_json_map(path: Path) -> Any:
    try:
        return json.loads(map_bytes(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
