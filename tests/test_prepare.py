import json
import shutil

import numpy as np
import pytest

import wmdistill
from tests.helpers import EXAMPLE, assert_same_tracks, generated
from tests.womd_files import scenario, tfrecord
from wmdistill.data import journal
from wmdistill.data.dataset import open_dataset


def write(path, scenes, steps=91):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(tfrecord(*(scenario(scene, steps) for scene in scenes)))
    return path


def test_folders_become_splits_and_the_log_drives_back_its_own_coordinates(
    command, refusal, tmp_path
):
    scenes, data = generated(5), tmp_path / "data"
    write(tmp_path / "logs/training/a.tfrecord-00000-of-00001", scenes[:2])
    write(tmp_path / "logs/validation/b.tfrecord", scenes[2:4])
    write(tmp_path / "logs/testing/c.tfrecord", scenes[4:], steps=11)
    status, summary, _ = command("prepare", input=tmp_path / "logs", output=data)
    assert status == 0
    assert "1 scenes hold only history" in summary
    stored = {name: [scene.id for scene in split] for name, split in open_dataset(data)[0].items()}
    ids = [scene.id for scene in scenes]
    assert stored == {"train": ids[:2], "validation": ids[2:4], "test": ids[4:]}
    assert_same_tracks(wmdistill.load_scenes(data, "train")[1], scenes[1])

    assert command("evaluate", policy="log", data=data, output=tmp_path / "out")[0] == 0
    driven = np.load(tmp_path / "out/trajectories.npz")
    assert len(driven["x"])
    for id, track, x in zip(driven["scenario_id"], driven["track_id"], driven["x"], strict=True):
        scene = scenes[ids.index(id)]
        assert x == pytest.approx(scene.tracks.position[track, 11:, 0] + scene.origin[0], abs=1e-3)

    assert "only history" in refusal(
        "evaluate", policy="log", data=data, split="test", output=tmp_path / "no"
    )
    assert "already exists" in refusal("prepare", input=tmp_path / "logs", output=data)
    assert command("render", data=data, count=2, output=tmp_path / "pictures")[0] == 0
    assert [p.read_bytes()[1:4] for p in (tmp_path / "pictures").iterdir()] == [b"PNG"] * 2
    manifest = json.loads((data / "wmdistill.json").read_text())
    (data / "wmdistill.json").write_text(json.dumps(manifest | {"format_version": 99}))
    assert "format 99" in refusal("render", data=data, output=tmp_path / "no")
    assert not (tmp_path / "no").exists()


def test_a_corrupt_record_stops_prepare_or_is_skipped_and_counted(command, refusal, tmp_path):
    path = write(tmp_path / "logs.tfrecord", generated(5)[:3])
    content = bytearray(path.read_bytes())
    content[100] ^= 1
    path.write_bytes(content)
    flags = {"input": path, "output": tmp_path / "data", "split": "train"}
    assert "logs.tfrecord: record 1 at byte 0 is corrupt" in refusal("prepare", **flags)
    assert list(tmp_path.iterdir()) == [path]
    status, summary, _ = command("prepare", "--skip_corrupt", **flags)
    assert status == 0
    assert "1 records or files left out" in summary
    assert len(wmdistill.load_scenes(tmp_path / "data", "train")) == 2


def test_an_interrupted_prepare_resumes_to_the_same_data(command, monkeypatch, tmp_path):
    path = write(tmp_path / "logs.tfrecord", generated(5))
    monkeypatch.setattr(journal, "_SMALLEST_BATCH", 2)
    add = journal.Journal.add

    def interrupted(self, *arguments):
        if self.scenes == 3:
            raise KeyboardInterrupt
        add(self, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(journal.Journal, "add", interrupted)
        assert command("prepare", input=path, output=tmp_path / "resumed")[0] == 130
    assert not (tmp_path / "resumed").exists()
    _, summary, _ = command("prepare", input=path, output=tmp_path / "resumed")
    assert "2 scenes were done by an interrupted run" in summary
    command("prepare", input=path, output=tmp_path / "whole")
    resumed, whole = (
        {name: [scene.digest() for scene in split] for name, split in open_dataset(path)[0].items()}
        for path in (tmp_path / "resumed", tmp_path / "whole")
    )
    assert resumed == whole
    assert sum(map(len, whole.values())) == 5


def test_one_recording_never_goes_into_two_splits(refusal, tmp_path):
    write(tmp_path / "logs/training/a.tfrecord", generated(5)[:1])
    shutil.copytree(tmp_path / "logs/training", tmp_path / "logs/validation")
    message = refusal("prepare", input=tmp_path / "logs", output=tmp_path / "data")
    assert "both train and validation" in message


def test_the_shipped_example_is_split_by_recording(command, tmp_path):
    assert command("prepare", input=EXAMPLE / "tracks.csv", output=tmp_path / "data")[0] == 0
    held_out = wmdistill.load_scenes(tmp_path / "data", "validation")
    assert [scene.recording for scene in held_out] == ["tracks/drive2", "tracks/drive6"]
    assert wmdistill.evaluate("log", tmp_path / "data")["log_failure_rate"] == 0
