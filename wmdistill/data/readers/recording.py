"""Tracks of any length and rate, put on a 10 Hz clock and cut into scenes."""

import zlib
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.interpolate import Akima1DInterpolator, make_interp_spline

from wmdistill.data.readers.table import Table
from wmdistill.data.readers.units import check_units
from wmdistill.errors import InputError
from wmdistill.scene.building import derived_heading, derived_velocity, make_scene
from wmdistill.scene.checks import MAX_AGENTS, check_size
from wmdistill.scene.map_builder import MapBuilder
from wmdistill.scene.scene import DT, HORIZON, PRESENT, STEPS, AgentKind, Scene

FIELDS = ["x", "y", "z", "heading", "vx", "vy", "length", "width", "height"]
_SLACK = 0.02  # Seconds by which a track is carried past its ends, to meet a tick of the clock.
_MAP_MARGIN = 300.0  # Metres of map that a scene keeps around its tracks.


class Recording(NamedTuple):
    """N states, in order of their steps."""

    name: str
    start_time: float
    step: np.ndarray  # [N]
    track: np.ndarray  # [N], positions in `names` and `kinds`
    states: np.ndarray  # [N, FIELDS]; sizes are NaN where unknown
    names: np.ndarray
    kinds: np.ndarray


def tidy_rows(table: Table, rows: pd.DataFrame, notes: Counter[str]) -> tuple[pd.DataFrame, float]:
    """One recording's rows, sorted and checked, and the time between its samples."""
    unique = rows.drop_duplicates()
    if len(unique) < len(rows):
        notes["rows left out: they repeat another"] += len(rows) - len(unique)
    if (twice := unique.duplicated(["track_id", "time"])).any():
        fault = "has two different rows at one time; if they are of two recordings, add that column"
        table.refuse(twice, "track_id", fault)
    rows = unique.assign(track=pd.factorize(unique["track_id"], sort=True)[0])
    rows = rows.sort_values(["track", "time"])
    return rows, check_units(table, rows)


def make_recording(name: str, parts: list[tuple[pd.DataFrame, float]]) -> Recording:
    """From tidy rows and their periods, on one clock."""
    start_time = min(rows["time"].min() for rows, _ in parts)
    tracks: list[tuple[Any, ...]] = []
    for rows, period in parts:
        firsts = np.flatnonzero(np.diff(rows["track"], prepend=-1))
        values = rows.reindex(columns=["time", *FIELDS]).fillna({"z": 0.0}).to_numpy(np.float64)
        labels = rows[["track_id", "type"]].to_numpy()[firsts]
        for (track_name, kind), own in zip(labels, np.split(values, firsts[1:]), strict=True):
            tracks.append(
                (track_name, kind, *_on_clock(own[:, 0] - start_time, own[:, 1:], period))
            )
    tracks.sort(key=lambda track: track_number(track[0]))
    names, kinds, steps, states = zip(*tracks, strict=True)
    step, track = np.concatenate(steps), np.repeat(np.arange(len(steps)), list(map(len, steps)))
    order = np.argsort(step, kind="stable")
    arrays = step[order], track[order], np.concatenate(states)[order]
    return Recording(name, start_time, *arrays, np.array(names, object), np.array(kinds))


def _on_clock(times: np.ndarray, values: np.ndarray, period: float) -> tuple[np.ndarray, ...]:
    """One track's steps and states. Where it misses samples, it has a gap."""
    sizes = np.where(values[:, 6:] > 0, values[:, 6:], np.nan)
    usual = [np.median(known) if len(known := s[~np.isnan(s)]) else np.nan for s in sizes.T]
    values = np.column_stack([values[:, :6], np.where(np.isnan(sizes), usual, sizes)])
    breaks = np.flatnonzero(np.diff(times) > 1.5 * max(period, DT)) + 1
    runs = zip(np.split(times, breaks), np.split(values, breaks), strict=True)
    steps, states = map(
        np.concatenate, zip(*(_resample(*run, period) for run in runs), strict=True)
    )
    if len(steps):
        velocity, heading = states[:, 4:6], states[:, 3]
        np.copyto(velocity, derived_velocity(states[:, :2], steps * DT), where=np.isnan(velocity))
        np.copyto(heading, derived_heading(velocity), where=np.isnan(heading))
    return steps, states


def _resample(times: np.ndarray, values: np.ndarray, period: float) -> tuple[np.ndarray, ...]:
    steps = np.arange(np.ceil((times[0] - _SLACK) / DT), (times[-1] + _SLACK) // DT + 1).astype(int)
    ticks = steps * DT
    nearest = np.minimum(np.searchsorted(times, ticks - 1e-4), len(times) - 1)
    states = values[nearest]
    if len(times) == 1 or np.allclose(times[nearest], ticks, rtol=0, atol=1e-4):
        return steps, states
    for field, column in enumerate(values.T):
        known = ~np.isnan(column)
        if known.sum() > 1:
            at, samples = times[known], column[known]
            samples = np.unwrap(samples) if FIELDS[field] == "heading" else samples
            # Straight lines between sparse positions would make corners, and steps in speed.
            if field < 2 and period > 1.5 * DT and len(at) > 2:
                curve = Akima1DInterpolator(at, samples, method="makima", extrapolate=True)
            else:
                curve = make_interp_spline(at, samples, k=1)
            states[:, field] = curve(ticks.clip(at[0] - _SLACK, at[-1] + _SLACK))
    return steps, states


def track_number(name: str) -> int:
    """A whole number stands for itself. Any other name gets a negative one."""
    if name.isascii() and name.isdigit() and len(name) < 19 and name == str(int(name)):
        return int(name)
    return -1 - (zlib.crc32(name.encode()) << 24 | zlib.adler32(name.encode()) & 0xFFFFFF)


def cut_scenes(recording: Recording, road_map: MapBuilder, notes: Counter[str]) -> Iterator[Scene]:
    """A scene every 8 s, so that their futures follow on, and one that ends with the recording."""
    last = int(recording.step.max(initial=0))
    if last < PRESENT:
        raise InputError(f"recording {recording.name} lasts {last * DT:.1f} s; a scene needs 1 s")
    starts = np.unique(np.maximum(recording.step - PRESENT - 1, 0) // HORIZON) * HORIZON
    for start in np.unique(np.minimum(starts, max(last - STEPS + 1, 0))).tolist():
        scene = cut_scene(recording, f"{recording.name}@{start}", start, STEPS, road_map)
        if (scene.tracks.kind == AgentKind.VEHICLE).any():
            yield scene
        else:
            notes["scenes left out: they have no vehicle"] += 1


def cut_scene(recording: Recording, id: str, start: int, steps: int, road_map: MapBuilder) -> Scene:
    rows = slice(*np.searchsorted(recording.step, [start, start + steps]))
    tracks, agent = np.unique(recording.track[rows], return_inverse=True)
    check_size("agents", len(tracks), MAX_AGENTS, f"scene {id}")
    states = np.full((len(tracks), STEPS, len(FIELDS)), np.nan)
    states[agent, recording.step[rows] - start] = recording.states[rows]
    places, names = recording.states[rows, :2], recording.names[tracks]
    scene = make_scene(
        id,
        states[..., :3],
        heading=states[..., 3],
        velocity=states[..., 4:6],
        size=states[..., 6:],
        kind=recording.kinds[tracks],
        track_id=[track_number(name) for name in names],
        road_map=road_map.within(
            places.min(axis=0) - _MAP_MARGIN, places.max(axis=0) + _MAP_MARGIN
        ),
        recording=recording.name,
        start_time=recording.start_time + start * DT,
    )
    return scene._replace(track_names=tuple(names))
