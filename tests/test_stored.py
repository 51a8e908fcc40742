"""What an earlier wmdistill wrote keeps opening."""

import json
import shutil

import pytest

import wmdistill
from tests.helpers import STORED, assert_trees_close
from tests.stored.make import diffusion_readings, readings, token_readings

each_format = pytest.mark.parametrize("folder", sorted(STORED.parent.glob("[0-9]*")))


@each_format
def test_scenes_and_an_exported_policy_read_as_they_did(folder):
    expected = json.loads((folder / "readings.json").read_text())
    assert_trees_close(readings(folder), expected, atol=1e-6, rtol=1e-4)
    assert wmdistill.load_world_model(folder / "run" / "export" / "world_model").config.width == 4


@each_format
def test_a_token_model_and_a_stress_manifest_read_as_they_did(folder):
    expected = json.loads((folder / "token_readings.json").read_text())
    assert_trees_close(token_readings(folder), expected, atol=1e-3)


@each_format
def test_a_diffusion_model_and_a_generated_scene_read_as_they_did(folder):
    controls, remembered = diffusion_readings(folder)
    expected = json.loads((folder / "diffusion_readings.json").read_text())
    assert_trees_close(controls, expected[0], atol=1e-3)
    assert remembered == expected[1] == ["log", [1]]


@each_format
def test_a_stopped_run_exports_and_goes_on(folder, tmp_path, command, capsys):
    run = shutil.copytree(folder / "run", tmp_path / "run")
    assert command("export", workdir=run, step=20, output=tmp_path / "export")[0] == 0
    assert wmdistill.load_policy(tmp_path / "export").config.hypotheses == 2
    # With its own settings, since the defaults may have changed.
    stored = json.loads((run / "config.json").read_text())["settings"]
    own = {n.removeprefix("config."): v for n, v in stored.items() if n.startswith("config.")}
    metrics = wmdistill.train("smoke", run, folder / "data", overrides=own)
    errors = capsys.readouterr().err
    assert "20/40" in errors
    assert "damaged" not in errors
    assert metrics["student"]["scenes"] == 1
