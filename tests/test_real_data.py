"""Every format, from the publishers' own files. WMDISTILL_REAL_DATA names their folder."""

import shutil

import numpy as np
import pandas as pd
import pytest

import wmdistill
from tests.helpers import read_logs
from wmdistill.data.census import has_future
from wmdistill.data.discovery import find_inputs
from wmdistill.data.readers.tfrecord import read_records
from wmdistill.data.readers.womd_schema import ObjectStates, Scenario
from wmdistill.errors import InputError
from wmdistill.scene.pool import index_scene


def driven_by_the_log(scenes, folder):
    metrics = wmdistill.evaluate("log", {"validation": scenes}, output=folder)
    assert metrics["log_failure_rate"] < 0.2
    return np.load(folder / "trajectories.npz")


def test_the_womd_benchmark_has_the_episodes_of_an_independent_count(real_data, command, tmp_path):
    source = real_data / "womd" / "validation"
    assert command("prepare", input=source, output=tmp_path / "data")[0] == 0
    assert wmdistill.evaluate("log", tmp_path / "data")["scored_episodes"] == 327
    stored, given = (
        sum(p.stat().st_size for p in f.iterdir()) for f in (tmp_path / "data", source)
    )
    assert stored < given


def test_waymos_own_scenarios_drive_back_their_coordinates(real_data, tmp_path):
    folder = real_data / "samples" / "womd_scenario"
    driven = driven_by_the_log(read_logs(folder), tmp_path)
    records = (record for path in folder.iterdir() for record in read_records(path))
    logged = {
        (scenario.scenario_id.decode(), track.id): track.states[11:]
        for scenario in (Scenario.FromString(record.payload) for record in records)
        for track in scenario.tracks
    }
    for id, track, x in zip(driven["scenario_id"], driven["track_id"], driven["x"], strict=True):
        wanted = [ObjectStates.FromString(state).center_x[0] for state in logged[id, track]]
        assert x == pytest.approx(wanted, abs=1e-3)


def test_waymos_own_example_has_routes(real_data, tmp_path):
    (scene,) = read_logs(real_data / "samples" / "womd_example")
    assert len(driven_by_the_log([scene], tmp_path)["x"])
    indexed = index_scene(scene)
    # The tenth drives 6 m from the nearest lane that the record holds.
    assert indexed.routes.valid[indexed.is_episode[indexed.cars]].sum() == 9


def test_argoverse_drives_back_its_coordinates(real_data, tmp_path):
    scenes = read_logs(real_data / "argoverse2")
    assert not all(map(has_future, scenes))
    driven = driven_by_the_log(scenes, tmp_path)
    for id, name, y in zip(driven["scenario_id"], driven["track_name"], driven["y"], strict=True):
        rows = pd.read_parquet(real_data / "argoverse2" / id / f"scenario_{id}.parquet")
        wanted = rows[rows.track_id == name].sort_values("timestep").position_y[-80:]
        assert y == pytest.approx(wanted.to_numpy(), abs=1e-3)


def test_interaction_honours_its_list_and_drives_back_its_coordinates(real_data, tmp_path):
    inputs, _ = find_inputs(real_data / "interaction")
    assert {found.split for found in inputs} == {"train", "validation"}
    one_per_place = {found.map: found.paths[0] for found in inputs}
    scenes = {path: read_logs(path)[:4] for path in one_per_place.values()}
    driven = driven_by_the_log([scene for own in scenes.values() for scene in own], tmp_path)
    for path, own in scenes.items():
        logged = pd.read_csv(path).set_index(["track_id", "timestamp_ms"]).x
        for scene in own:
            chosen, times = driven["scenario_id"] == scene.id, (1000 * scene.times[11:]).round()
            for track, x in zip(driven["track_id"][chosen], driven["x"][chosen], strict=True):
                assert x == pytest.approx(logged[track][times.astype(int)].to_numpy(), abs=1e-3)


def test_interaction_tracks_on_another_places_map_are_an_error(real_data, tmp_path):
    inputs, _ = find_inputs(real_data / "interaction")
    tracks = shutil.copy(inputs[0].paths[0], tmp_path)
    with pytest.raises(InputError, match="does not line up"):
        read_logs(tmp_path / tracks, inputs[-1].map)
