"""The whole job, at the smallest size that has every stage."""

import json
import re
import shutil

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import wmdistill
from tests.helpers import assert_trees_close, generated
from wmdistill.errors import InputError
from wmdistill.models.exports import fingerprint

SHORT = {
    "world_model.optimiser.steps": 40,
    "policy.optimiser.steps": 40,
    "data.generated_train": 10,
    "tuning_repeats": 1,
    "data.generated_validation": 2,
}
FLAGS = {f"config.{name}": value for name, value in SHORT.items()} | {"experiment": "smoke"}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("run")
    wmdistill.train("smoke", workdir, overrides=SHORT)
    return workdir


def test_a_run_writes_exports_metrics_and_scalars(finished, command):
    metrics = json.loads((finished / "metrics.json").read_text())
    assert metrics["split"] == "validation"
    assert metrics["log"]["ade"] == pytest.approx(0, abs=1e-4)
    status, table, _ = command("train", workdir=finished, **FLAGS)
    assert status == 0
    for name in ("log", "teacher", "cloned", "perturbed", "student"):
        assert 0 <= metrics[name]["failure_rate"] <= 1
        assert f"| {name} " in table
    board = EventAccumulator(str(finished / "tensorboard" / "student")).Reload()
    wanted = {"loss", "wins/0", "wins/4", "rollout/collision_rate", "tuning/failure_rate"}
    assert wanted <= set(board.Tags()["scalars"])


def resumable(finished, folder, *lost):
    """A copy of the run as it was when it had yet to write these."""
    shutil.copytree(finished, folder, dirs_exist_ok=True)
    (folder / "metrics.json").unlink()
    for name in ("export/student", *lost):
        shutil.rmtree(folder / name)


def assert_same_run(one, other):
    assert (one / "metrics.json").read_text() == (other / "metrics.json").read_text()
    with ocp.StandardCheckpointer() as reader:
        for item in ("params", "optimiser"):
            path = f"checkpoints/student/40/{item}"
            assert_trees_close(reader.restore(one / path), reader.restore(other / path))


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 0x10
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("optimiser/ocdbt.*/d/*", flip_a_byte),
        ("params/**/d/*", lambda path: path.write_bytes(b"")),
        ("about.json", lambda path: path.unlink()),
    ],
)
def test_a_damaged_checkpoint_is_named_kept_and_passed_over(
    finished, command, tmp_path, pattern, damage
):
    resumable(finished, tmp_path)
    newest = tmp_path / "checkpoints" / "student" / "40"
    for path in newest.glob(pattern):  # Some parts of some files are never read.
        damage(path)
    status, _, errors = command("train", workdir=tmp_path, **FLAGS)
    assert status == 0
    assert re.search(r"student/40/\S+ is damaged", errors)
    assert "20/40" in errors
    assert (newest.with_name("40.damaged-1") / "params").is_dir()
    assert_same_run(finished, tmp_path)


@pytest.mark.parametrize("stored", ["checkpoints/student/40/about.json", "config.json"])
def test_a_newer_format_is_refused_and_left_alone(finished, refusal, tmp_path, stored):
    resumable(finished, tmp_path)
    content = json.loads((tmp_path / stored).read_text()) | {"format_version": 99}
    (tmp_path / stored).write_text(json.dumps(content))
    assert "format 99" in refusal("train", workdir=tmp_path, **FLAGS)
    assert json.loads((tmp_path / stored).read_text()) == content


def test_a_diverging_run_names_its_step_and_scenes_and_saves_nothing(refusal, tmp_path):
    wild = {"config.world_model.optimiser.learning_rate": 1e30}
    message = refusal("train", workdir=tmp_path, **FLAGS, **wild)
    assert re.search(r"at step 2 of the world_model stage, the loss is not finite", message)
    assert re.search(r"on the scenes \w+-0-\d", message)
    assert not list(tmp_path.glob("checkpoints/*/*"))


def test_a_run_on_other_data_is_refused(finished):
    with pytest.raises(InputError, match="holds a run with other data"):
        wmdistill.train("smoke", finished, {"train": generated(5)}, overrides=SHORT)


def test_a_workdir_with_other_settings_is_refused_with_the_difference(finished, refusal):
    message = refusal("train", workdir=finished, seed=4, **FLAGS, **{"config.checkpoints": 1})
    assert "seed: was 0, now 4" in message
    assert "config.checkpoints: was 2, now 1" in message


def test_any_checkpoint_exports_to_a_callable_policy(finished, command, refusal, tmp_path):
    scene, actions = generated(5)[0], []
    seen = wmdistill.observe_scene(scene, scene.tracks.id[scene.tracks.valid[:, 10]][0])
    for step in (20, 40):
        assert command("export", workdir=finished, step=step, output=tmp_path / str(step))[0] == 0
        actions.append(wmdistill.load_policy(tmp_path / str(step))(seen))
    assert np.isfinite(actions).all()
    assert actions[0].acceleration != actions[1].acceleration
    batch = jax.tree.map(lambda field: np.stack([field] * 3), seen)
    together = wmdistill.load_policy(tmp_path / "40")(batch)
    assert together.curvature == pytest.approx([float(actions[1].curvature)] * 3, abs=1e-6)
    assert "only: 20, 40" in refusal("export", workdir=finished, step=7, output=tmp_path / "no")


def test_a_damaged_or_mistaken_export_is_refused(finished, tmp_path):
    with pytest.raises(InputError, match="is a world model, not a policy"):
        wmdistill.load_policy(finished / "export" / "world_model")
    with pytest.raises(InputError, match=r"try .*export/student"):
        wmdistill.load_policy(finished)
    shutil.copytree(finished / "export" / "student", tmp_path / "copy")
    manifest = tmp_path / "copy" / "wmdistill.json"
    written = manifest.read_text()
    manifest.write_text(json.dumps(json.loads(written) | {"format_version": 2}))
    with pytest.raises(InputError, match=r"format 2.*upgrade wmdistill"):
        wmdistill.load_policy(tmp_path / "copy")
    manifest.write_text(written)
    largest = max((tmp_path / "copy").rglob("d/*"), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:100])
    with pytest.raises(InputError, match="is damaged"):
        wmdistill.load_policy(tmp_path / "copy")


def test_exports_are_reused_and_tuned_on_scenes_from_python(finished, tmp_path):
    given = [finished / "export" / name for name in ("world_model", "student")]
    still = SHORT | {"baselines": "none", "policy.optimiser.learning_rate": 1e-6}
    data = [
        {"train": generated(5)[:3]},
        {"train": generated(5)[3:4], "validation": generated(5)[4:]},
    ]
    metrics = wmdistill.train("smoke", tmp_path, data, [1, 3], init_from=given, overrides=still)
    assert metrics["student"]["scenes"] == 1
    assert "cloned" not in metrics
    reused = wmdistill.load_world_model(tmp_path / "export" / "world_model")
    assert fingerprint(reused) == fingerprint(wmdistill.load_world_model(given[0]))
    before, after = map(wmdistill.load_policy, (given[1], tmp_path / "export" / "student"))
    assert fingerprint(before) != fingerprint(after)
    assert_trees_close(before.params, after.params, atol=1e-4)


def test_evaluate_records_its_traffic(finished, command, tmp_path):
    exports = finished / "export"
    scenes = {"validation": generated(5)[:1]}
    metrics = wmdistill.evaluate(exports / "student", scenes, traffic=exports / "world_model")
    assert metrics["traffic"] == "world_model"
    status, output, _ = command(
        "evaluate", policy=exports / "cloned", suite="lanes", output=tmp_path
    )
    assert status == 0
    assert "/24" in output
    assert "/20" in output


def test_history_alone_is_refused_before_a_workdir_is_made(tmp_path):
    history = wmdistill.make_scene("past", np.arange(22.0).reshape(1, 11, 2))
    with pytest.raises(InputError, match="only history"):
        wmdistill.train("smoke", tmp_path / "run", {"train": [history]})
    assert not (tmp_path / "run").exists()
