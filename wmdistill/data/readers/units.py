"""Holds a table's times, velocities and headings against its positions, to catch wrong units."""

import numpy as np
import pandas as pd

from wmdistill.data.readers.table import Table
from wmdistill.errors import InputError
from wmdistill.scene.scene import AgentKind

_LONGEST_PERIOD = 5.0  # s
_TOP_SPEED = 110.0  # m/s
_BASELINE = 0.4  # Seconds over which motion is measured, so that jitter does not count.


def check_units(table: Table, rows: pd.DataFrame) -> float:
    """`rows` are sorted by `track`, then by time. Returns the time between samples."""
    gaps = rows.groupby("track")["time"].diff().dropna()
    if gaps.empty:
        raise InputError(f"{table.path}: no track has more than one row")
    period, time = float(gaps.median()), table.columns["time"]
    if period > _LONGEST_PERIOD or (time.unit is None and period >= 1):
        raise InputError(
            f"{table.path}: read as {'seconds' if time.unit is None else 'named'}, '{time.name}' "
            f"puts samples {period:g} s apart. If it is in milliseconds, name it time_ms (or "
            f"time_us, time_ns); for seconds, up to {_LONGEST_PERIOD:g} apart, time_s. Frame "
            "numbers must be divided by the frame rate."
        )
    span = int(np.clip(_BASELINE / period / 2, 1, max(len(rows) / rows["track"].nunique() / 4, 1)))
    by_track = rows.groupby("track")[["time", "x", "y"]]
    change = (by_track.shift(-span) - by_track.shift(span)).dropna()
    travel = (change["x"] + 1j * change["y"]) / change["time"]
    if (speed := travel.abs().quantile(0.75)) > _TOP_SPEED:
        raise InputError(
            f"{table.path}: tracks move at {speed:.0f} m/s. Positions must be in metres, and "
            f"'{time.name}' in seconds unless its name gives the unit (time_ms)"
        )
    if 0 < max(np.ptp(rows["x"]), np.ptp(rows["y"])) < 0.5:
        raise InputError(
            f"{table.path}: all positions lie within half a metre. Longitude and latitude must be "
            "projected to metres first"
        )
    moving = travel[(travel.abs() > 1.5) & (rows["type"][travel.index] == AgentKind.VEHICLE)]
    if "vx" in rows:
        _check_velocity(table, (rows["vx"] + 1j * rows["vy"])[moving.index], moving)
    if "heading" in rows:
        _check_heading(table, rows["heading"], moving)
    return period


def _check_velocity(table: Table, given: pd.Series, travel: pd.Series) -> None:
    ratio = (given / travel).dropna().to_numpy()
    if len(ratio) and np.quantile(np.abs(ratio - 1), 0.4) > 0.35:
        name = table.columns["vx"].name
        raise InputError(
            f"{table.path}: '{name}' and its partner do not match how the positions change "
            f"({np.median(np.abs(ratio)):.2f} times as fast). They must be along the x and y axes, "
            "in m/s unless their names give the unit (vx_kmh, vx_mph)"
        )


def _check_heading(table: Table, headings: pd.Series, travel: pd.Series) -> None:
    column, given = table.columns["heading"], headings[travel.index].dropna()
    direction = travel[given.index].to_numpy()

    def error(angles: pd.Series) -> float:
        # Doubled, because boxes are often logged back to front.
        return float(np.abs(np.angle((direction / np.exp(1j * angles.to_numpy())) ** 2)).mean() / 2)

    if given.empty:
        in_degrees = headings.abs().max() > 2 * np.pi + 1e-3
    else:
        in_degrees = error(given) > max(2 * error(np.radians(given)), 0.01)
    if column.unit is None and in_degrees:
        raise InputError(
            f"{table.path}: '{column.name}' seems to be in degrees. Name it heading_deg, or "
            "heading_rad if it is in radians"
        )
    if not given.empty and error(given) > 0.35:
        raise InputError(
            f"{table.path}: '{column.name}' does not point where the vehicles go. It must be "
            "measured anticlockwise from +x, not as a compass bearing, in radians or, named "
            "heading_deg, in degrees. Without the column, headings follow the motion"
        )
