"""Nested frozen dataclasses as settings: dotted names, overrides from text, and differences."""

import dataclasses
import difflib
import math
import runpy
import traceback
import typing
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from wmdistill.errors import InputError

_PARSERS: dict[Any, tuple[Callable[[str], Any], str]] = {
    int: (int, "a whole number"),
    float: (float, "a number"),
    bool: (lambda text: {"true": True, "false": False}[text.lower()], "true or false"),
}


def bounded(default: Any, low: float, high: float = math.inf) -> Any:
    """A field that `check` holds within [low, high]. Any other number must not be negative."""
    return dataclasses.field(default=default, metadata={"bounds": (low, high)})


def run_file(path: Path) -> dict[str, Any]:
    """The names that a user's Python file defines."""
    try:
        return runpy.run_path(str(path))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise InputError(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from None


def flatten(config: Any, prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for field in dataclasses.fields(config):
        value = getattr(config, field.name)
        if dataclasses.is_dataclass(value):
            flat |= flatten(value, f"{prefix}{field.name}.")
        else:
            flat[prefix + field.name] = value
    return flat


def override[Config](config: Config, overrides: Mapping[str, str]) -> Config:
    known = flatten(config)
    for name, text in overrides.items():
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"; did you mean --config.{close[0]}?" if close else ""
            raise InputError(f"--config.{name} is not a setting{hint}")
        config = _replace(config, name.split("."), text, name)
    return config


def _replace(config: Any, path: list[str], text: str, name: str) -> Any:
    head, *rest = path
    if rest:
        return dataclasses.replace(
            config, **{head: _replace(getattr(config, head), rest, text, name)}
        )
    kind = typing.get_type_hints(type(config))[head]
    parse, wanted = _PARSERS.get(kind, (str, "text"))
    try:
        value = parse(text)
    except ValueError, KeyError:
        raise InputError(f"--config.{name}={text}: expected {wanted}") from None
    return dataclasses.replace(config, **{head: value})


def check(config: Any, prefix: str = "config.") -> None:
    kinds = typing.get_type_hints(type(config))
    for field in dataclasses.fields(config):
        name, value, kind = prefix + field.name, getattr(config, field.name), kinds[field.name]
        if dataclasses.is_dataclass(value):
            check(value, f"{name}.")
        elif choices := typing.get_args(kind):
            if value not in choices:
                raise InputError(f"{name} is {value!r}; expected one of: {', '.join(choices)}")
        else:
            low, high = field.metadata.get("bounds", (0, math.inf))
            if not (
                isinstance(value, kind | int) and math.isfinite(value) and low <= value <= high
            ):
                wanted = f"at least {low}" if high == math.inf else f"from {low} to {high}"
                raise InputError(f"{name} is {value!r}; expected {kind.__name__}, {wanted}")


def differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """A setting that only one version of wmdistill has is no difference."""
    return [
        f"{name}: was {before[name]}, now {now[name]}"
        for name in sorted(before.keys() & now.keys())
        if before[name] != now[name]
    ]
