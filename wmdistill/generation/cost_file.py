"""Reads costs from TOML: a table for each, named for its kind, and `[guidance]`."""

import dataclasses
import tomllib
from pathlib import Path
from typing import Any

from wmdistill import files, settings
from wmdistill.errors import InputError
from wmdistill.generation import costs
from wmdistill.generation.guidance import GuidanceConfig
from wmdistill.generation.pursuit import Pursuit

_KINDS: dict[str, Any] = {
    "goal": costs.Goal,
    "tracking": costs.Tracking,
    "collision": costs.Collision,
    "on_road": costs.OnRoad,
    "speed": costs.Speed,
    "effort": costs.Effort,
    "function": costs.Function,
    "pursuit": Pursuit,
    "guidance": GuidanceConfig,
}


def read_costs(place: files.PathLike) -> tuple[list[costs.Cost], GuidanceConfig]:
    path = files.local(place)
    try:
        content = tomllib.loads(path.read_text("utf-8-sig"))
        made = [
            _made(kind, table, path.parent)
            for kind, tables in content.items()
            for table in (tables if isinstance(tables, list) else [tables])
        ]
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, InputError) as error:
        raise InputError(f"{path}: {error}") from None
    guidance = next((one for one in made if isinstance(one, GuidanceConfig)), GuidanceConfig())
    return [one for one in made if isinstance(one, costs.Cost)], guidance


def _made(kind: str, table: Any, folder: Path) -> Any:
    if kind not in _KINDS or not isinstance(table, dict):
        raise InputError(f"{kind} is not one of the tables: {', '.join(f'[{k}]' for k in _KINDS)}")
    known = [field.name for field in dataclasses.fields(_KINDS[kind])]
    if unknown := table.keys() - known:
        raise InputError(f"[{kind}] has no key {min(unknown)}, only: {', '.join(known)}")
    if kind == "function":
        file, _, name = str(table.get("function")).rpartition(":")
        if not (file and callable(function := settings.run_file(folder / file).get(name))):
            raise InputError('[function] needs function = "FILE.py:NAME", of a function in a file')
        table = table | {"function": function}
    return _KINDS[kind](**table)
