"""What `evaluate` writes."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from wmdistill import files
from wmdistill.evaluation.summary import Result

_NAMES = ("metrics.json", "episodes.csv", "trajectories.npz", "report.html")


def require_room(directory: files.PathLike) -> None:
    files.require_writable(directory, directory=True)
    files.require_unused(directory, replaceable=_NAMES)


def write_outputs(
    directory: files.PathLike,
    metrics: Mapping[str, Any],
    table: Mapping[str, Sequence[Any] | np.ndarray],
    trajectories: Mapping[str, Any],
) -> None:
    with files.staged(directory) as draft:
        draft.mkdir()
        files.write_json(draft / "metrics.json", metrics)
        np.savez(draft / "trajectories.npz", **trajectories)
        write_table(draft / "episodes.csv", table)


def write_table(path: Path, columns: Mapping[str, Sequence[Any] | np.ndarray]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows(map(_cell, row) for row in zip(*columns.values(), strict=True))


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        # A spreadsheet would run it as a formula.
        return f"'{value}" if value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else f"{value:.3f}"
    return int(value)


def write_result(directory: files.PathLike, metrics: Mapping[str, Any], result: Result) -> None:
    episodes, outcome = result.episodes, result.outcome
    names = {name: getattr(episodes, name) for name in ("scenario_id", "track_id", "track_name")}
    table = {
        **names,
        "failed": outcome.failed,
        "log_failed": result.log_failed,
        **{name: values for name, values in outcome._asdict().items() if values.ndim == 1},
    }
    x, y = outcome.x + episodes.origin[:, :1], outcome.y + episodes.origin[:, 1:2]
    write_outputs(directory, metrics, table, {**names, "x": x, "y": y, "heading": outcome.heading})
