import gzip
import struct

import numpy as np
import pytest

from tests import womd_files
from tests.helpers import assert_same_tracks, generated, read_logs
from tests.womd_files import example, scenario, tfrecord
from wmdistill.data.readers import womd
from wmdistill.data.readers.tfrecord import masked_crc
from wmdistill.data.readers.womd_schema import MapPoints
from wmdistill.errors import InputError
from wmdistill.scene.pool import index_scene


@pytest.fixture
def read(tmp_path):
    def call(content):
        (tmp_path / "logs.tfrecord").write_bytes(content)
        return read_logs(tmp_path)

    return call


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_scenario_comes_back_whole(read, pack):
    scenes = generated(5)
    for scene, found in zip(scenes, read(pack(tfrecord(*map(scenario, scenes)))), strict=True):
        assert found.id == scene.id
        assert found.tracks.is_sdc.nonzero()[0].tolist() == [len(scene.tracks.id) - 1]
        assert_same_tracks(scene, found)
        for name in ("id", "kind", "subtype", "offsets", "successors", "stop_sign_lanes"):
            assert np.array_equal(getattr(scene.road_map, name), getattr(found.road_map, name))
        points = found.road_map.points + found.origin
        assert points == pytest.approx(scene.road_map.points + scene.origin, abs=1e-3)
        assert found.road_map.speed_limit == pytest.approx(scene.road_map.speed_limit)
        assert np.array_equal(found.signals.state, scene.signals.state)


@pytest.mark.parametrize("map_slots", [5_000, 30_000])
def test_an_example_has_the_routes_of_its_scenario_from_geometry_alone(read, map_slots):
    scene = generated(5)[1]
    (found,) = read(tfrecord(example(scene, map_slots)))
    assert_same_tracks(scene, found)
    wanted, routes = index_scene(scene), index_scene(found)
    assert routes.routes.valid.all()
    near = slice(30)
    assert routes.routes.x[:, near] + found.origin[0] == pytest.approx(
        wanted.routes.x[:, near] + scene.origin[0], abs=0.3
    )


def test_fields_that_a_message_leaves_out_are_zero_in_its_own_row():
    fields = [{1: 1.0, 2: 2.0}, {1: 3.0, 3: 4.0}, {1: 5.0, 2: 6.0, 3: 7.0}, {}, {2: 8.0, 3: 9.0}]
    encoded = [b"".join(womd_files._double(*field) for field in own.items()) for own in fields]
    wanted = [[own.get(number, 0) for number in (1, 2, 3)] for own in fields]
    assert womd._table(encoded, MapPoints, "xyz").tolist() == wanted


def _flipped(content, position):
    return content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]


def _huge_header():
    length = struct.pack("<Q", 1 << 40)
    return length + struct.pack("<I", masked_crc(length))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda record: record[:-100], "is cut off"),
        (lambda record: record[:5], "is cut off"),
        (lambda record: _flipped(record, 500), "checksum"),
        (lambda record: _flipped(record, 2), "corrupt header"),
        (lambda record: _huge_header(), "the limit is"),
        (lambda record: tfrecord(b"\xff\xff\xff"), "neither a WOMD Scenario"),
        (lambda record: tfrecord(scenario(generated(5)[0], steps=50)), "it has 50 steps"),
    ],
)
def test_a_bad_record_is_named_by_file_and_position(read, spoil, message):
    record = tfrecord(scenario(generated(5)[0]))
    with pytest.raises(
        InputError, match=f"logs.tfrecord: record 2 at byte {len(record)}.*{message}"
    ):
        read(record + spoil(record))
