"""The StableHLO program, and the examples."""

import runpy
import subprocess
import sys

import jax
import numpy as np
import pytest

import wmdistill
from tests.helpers import ROOT, STORED, generated, student
from wmdistill.nn.encoder import OWN_NETWORKS
from wmdistill.scene.episodes import is_episode

EXAMPLES = ROOT / "docs" / "examples"
WITHOUT_WMDISTILL = "import sys; sys.modules.update(wmdistill=None, flax=None)\n"
ACT = """
import pathlib, jax, numpy as np
act = jax.export.deserialize(bytearray(pathlib.Path("policy.stablehlo").read_bytes())).call
np.save("actions.npy", act(dict(np.load("raw.npz"))))
"""


def elsewhere(program, folder, *arguments):
    line = [sys.executable, "-c", WITHOUT_WMDISTILL + program, *arguments]
    result = subprocess.run(line, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_program_gives_the_policys_actions_for_a_padded_batch_without_wmdistill(tmp_path):
    with_lights = next(scene for scene in generated(10) if len(scene.signals.lane))
    with_signs = next(scene for scene in generated(10) if len(scene.road_map.stop_sign_lanes))
    cases = [
        (scene, track_id, 20)
        for scene in (with_lights, with_signs)
        for track_id in scene.tracks.id[is_episode(scene.tracks)][:2]
    ]
    each, raw = [wmdistill.raw_inputs(*case) for case in cases], {}
    for name in each[0]:
        rows = max(own[name].shape[1] for own in each)
        raw[name] = np.full((len(each), rows, *each[0][name].shape[2:]), -(name == "map"), "f4")
        for padded, own in zip(raw[name], each, strict=True):
            padded[: own[name].shape[1]] = own[name][0]
    np.savez(tmp_path / "raw.npz", **raw)
    (tmp_path / "policy.stablehlo").write_bytes(wmdistill.to_stablehlo(student()))
    elsewhere(ACT, tmp_path)
    expected = [jax.device_get(student()(wmdistill.observe_scene(*case))) for case in cases]
    np.testing.assert_allclose(np.load(tmp_path / "actions.npy"), expected, rtol=2e-3, atol=1e-4)


def test_an_export_drives_in_highway_env(tmp_path, command):
    assert command("export", workdir=STORED / "run", output=tmp_path / "own")[0] == 0
    printed = elsewhere(
        (EXAMPLES / "highway.py").read_text(), tmp_path, "1", "own/policy.stablehlo"
    )
    assert 0 < float(printed.split()[1]) < 12
    assert wmdistill.load_policy(tmp_path / "own").config.width == 4


def example(name, workdir, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name, str(workdir)])
    return runpy.run_path(str(EXAMPLES / name))


def test_an_own_network_is_trained_exported_and_named_when_it_is_missing(tmp_path, monkeypatch):
    names = example("own_network.py", tmp_path, monkeypatch)
    assert "DeepSet_0" in names["student"].params
    assert names["metrics"]["student"]["progress"] > 0.5
    monkeypatch.delitem(OWN_NETWORKS, "DeepSetConfig")
    with pytest.raises(wmdistill.InputError, match="defines DeepSetConfig"):
        wmdistill.load_policy(tmp_path / "export" / "student")


def test_an_own_teacher_takes_the_world_models_place(tmp_path, monkeypatch):
    metrics = example("own_teacher.py", tmp_path, monkeypatch)["metrics"]
    assert metrics["teacher"]["progress"] > 0.9
    assert metrics["student"]["progress"] > 0.5
    assert [path.name for path in (tmp_path / "export").iterdir()] == ["student"]
    with pytest.raises(wmdistill.InputError, match="has plan"):
        wmdistill.train("smoke", tmp_path / "other", teacher=student())
