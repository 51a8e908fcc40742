"""A user's own logs, as people really save them."""

import json

import numpy as np
import pandas as pd
import pytest

from tests.helpers import EXAMPLE, assert_same_tracks, read_logs
from wmdistill.errors import InputError
from wmdistill.scene.pool import index_scene
from wmdistill.scene.scene import AgentKind

CLEAN = pd.read_csv(EXAMPLE / "tracks.csv").query("recording == 'drive1'").drop(columns="recording")
TEXT = CLEAN.to_csv(index=False)
MAP = json.loads((EXAMPLE / "map.geojson").read_text())


@pytest.fixture
def read(tmp_path):
    def call(table, road_map=None):
        text = table if isinstance(table, str) else table.to_csv(index=False)
        (tmp_path / "tracks.csv").write_text(text, encoding="utf-8", newline="")
        if road_map:
            (tmp_path / "map.geojson").write_text(json.dumps(road_map))
        return read_logs(tmp_path)

    return call


def converted(column, name, factor):
    return CLEAN.assign(**{column: CLEAN[column] * factor}).rename(columns={column: name})


SAME = {
    "semicolons and decimal commas": CLEAN.to_csv(index=False, sep=";", decimal=","),
    "tabs": TEXT.replace(",", "\t"),
    "byte-order mark and CRLF": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "capitals": TEXT.upper(),
    "spaces": TEXT.replace(",", " , "),
    "blank rows": TEXT.replace("\n", "\n\n,,,,,,,\n", 5),
    "a title": "Junction survey, day 1\n\n" + TEXT,
    "unsorted": CLEAN.sample(frac=1, random_state=0),
    "repeated rows": pd.concat([CLEAN, CLEAN[:20]]),
    "ids as floats": CLEAN.astype({"track_id": float}),
    "milliseconds": converted("time_s", "Time (ms)", 1000),
    "degrees": converted("heading_rad", "heading [°]", 180 / np.pi),
    "clock times": CLEAN.assign(
        time_s=pd.Timestamp("2026-05-01 12:00") + pd.to_timedelta(CLEAN.time_s, "s")
    ).rename(columns={"time_s": "timestamp"}),
}


@pytest.mark.parametrize("form", SAME)
def test_a_table_as_people_save_it_gives_the_same_scene(read, form):
    (clean,), (found,) = read(TEXT), read(SAME[form])
    assert_same_tracks(clean, found)
    assert found.tracks.id.tolist() == sorted(set(CLEAN.track_id))


def test_parquet_gives_the_same_scene(read, tmp_path):
    (clean,) = read(TEXT)
    CLEAN.to_parquet(tmp_path / "tracks.parquet")
    assert_same_tracks(clean, read_logs(tmp_path / "tracks.parquet")[0])


REFUSED = {
    "seems to be in degrees": converted("heading_rad", "heading", 180 / np.pi),
    "If it is in milliseconds": converted("time_s", "time", 1000),
    "not as a compass bearing": CLEAN.assign(heading_rad=np.pi / 2 - CLEAN.heading_rad),
    "projected to metres": CLEAN.assign(x=8 + CLEAN.x / 1e5, y=48 + CLEAN.y / 1e5),
    "no column for y": CLEAN.drop(columns="y"),
    "line 2: x 'left' is not a number": CLEAN.assign(x=["left", *CLEAN.x[1:]]),
    "thousands": CLEAN.assign(x=["1,234", *CLEAN.x[1:]]),
    "two different rows at one time": pd.concat([CLEAN, CLEAN[:1].assign(x=0)]),
    "type 'tram' is not one of": CLEAN.assign(type="tram"),
    "has no rows": CLEAN[:0],
}


@pytest.mark.parametrize("message", REFUSED)
def test_an_ambiguous_table_is_refused_with_the_cause(read, message):
    with pytest.raises(InputError, match=f"tracks.csv.*{message}"):
        read(REFUSED[message])


@pytest.mark.parametrize("rate", [2, 10, 25, 30])
def test_any_rate_is_resampled_and_what_is_absent_is_derived(read, rate):
    time = np.arange(20 * rate + 1) / rate
    circle = {
        "id": "bus 7",
        "t": time,
        "x": 5e5 + 50 * np.sin(time / 5),
        "y": 5e6 - 50 * np.cos(time / 5),
    }
    scenes = read(pd.DataFrame(circle))
    assert [scene.times[0] for scene in scenes] == pytest.approx([0, 8, 11])
    tracks, times = scenes[1].tracks, scenes[1].times
    assert scenes[1].track_names == ("bus 7",)
    x = tracks.position[0, :, 0] + scenes[1].origin[0]
    assert x == pytest.approx(5e5 + 50 * np.sin(times / 5), abs=0.02)
    assert np.hypot(*tracks.velocity[0].T) == pytest.approx(10, abs=0.05)
    assert np.sin(tracks.heading[0] - times / 5) == pytest.approx(0, abs=0.03)
    assert (tracks.kind[0], tracks.size[0, 0, 0]) == (AgentKind.VEHICLE, pytest.approx(4.6))


def test_a_gap_in_a_track_is_not_filled(read):
    (scene,) = read(CLEAN[~CLEAN.time_s.between(3.1, 4.9)])
    assert not scene.tracks.valid[:, 31:50].any()
    assert scene.tracks.valid[:, [30, 50]].all(axis=1).any()


def test_a_map_gives_routes_through_the_junction(read):
    (scene,) = read(TEXT, MAP)
    indexed = index_scene(scene)
    assert indexed.routes.valid.all()
    cars = indexed.log.agents.take((slice(None), indexed.cars))
    apart = np.hypot(cars.x[..., None] - indexed.routes.x, cars.y[..., None] - indexed.routes.y)
    assert apart.min(axis=-1)[cars.valid].max() < 2


def remapped(change):
    features = json.loads(json.dumps(MAP["features"]))
    for geometry in (feature["geometry"] for feature in features):
        geometry["coordinates"] = change(np.array(geometry["coordinates"])).tolist()
    return MAP | {"features": features}


@pytest.mark.parametrize(
    "change",
    [
        lambda p: p + 4,
        lambda p: p + 5000,
        lambda p: p[..., ::-1],
        lambda p: p[::-1] if p.ndim > 1 else p,
    ],
    ids=["shifted", "elsewhere", "axes swapped", "drawn backwards"],
)
def test_a_map_that_does_not_line_up_is_an_error(read, change):
    with pytest.raises(InputError, match=r"map\.geojson does not line up"):
        read(TEXT, remapped(change))


def test_a_faulty_map_feature_is_named(read):
    features = [*MAP["features"][:2], MAP["features"][0] | {"properties": {"kind": "river"}}]
    with pytest.raises(InputError, match=r"feature 3: .*'river'"):
        read(TEXT, MAP | {"features": features})


def test_too_many_agents_are_refused_with_the_limit(read):
    crowd = [(n, t, n, t) for n in range(4100) for t in (0, 0.5, 1)]
    with pytest.raises(InputError, match="4100 agents; the limit is 4096"):
        read(pd.DataFrame(crowd, columns=["id", "t", "x", "y"]))
