"""The token model's job, at the smallest size that has cloning, CAT-K and PAIR."""

import dataclasses
import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from wmdistill.experiments.studies.tokens import _differences, default_experiment, variants

import wmdistill
from tests.helpers import MICRO, STORED, TIMES, assert_trees_close, generated, scene_of, track
from wmdistill.errors import DamageError
from wmdistill.evaluation.clips import clips
from wmdistill.evaluation.probes import area_under_curve, probe
from wmdistill.models.arrays import read_arrays
from wmdistill.models.exports import fingerprint
from wmdistill.models.tokens.model import blank_params
from wmdistill.training.pair import _shuffled

NETWORK = dataclasses.replace(MICRO, motion_layers=1, road_layers=0, dropout=0.0)
SIZES = {"optimiser.batch_size": 4, "clip.agents": 4, "clip.tokens": 8, "clip.pieces": 64}
SHORT = {
    **{f"tokens.network.{name}": value for name, value in dataclasses.asdict(NETWORK).items()},
    **{
        f"tokens.{stage}.{name}": value
        for stage in ("cloning", "fine_tuning")
        for name, value in SIZES.items()
    },
    "machine.micro_batches": 1,
    "tokens.cloning.optimiser.steps": 150,
    "tokens.cloning.label_smoothing": 0.01,
    "tokens.fine_tuning.optimiser.steps": 60,
    "tokens.fine_tuning.optimiser.learning_rate": 3e-3,
    "tokens.fine_tuning.pair.weight": 1,
    "data.generated_train": 10,
    "data.generated_validation": 2,
    "checkpoints": 2,
}
FLAGS = {f"config.{name}": value for name, value in SHORT.items()} | {"experiment": "tokens_small"}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("tokens")
    wmdistill.train("tokens_small", workdir, overrides=SHORT)
    return workdir


def curve(workdir, stage, tag):
    board = EventAccumulator(str(workdir / "tensorboard" / stage)).Reload()
    return np.array([event.value for event in board.Scalars(tag)])


def test_both_stages_learn_and_are_scored(finished, command):
    loss, cosine = (
        curve(finished, "tokens_cloned", "loss"),
        curve(finished, "tokens", "pair/cosine"),
    )
    assert loss[-5:].mean() < loss[0] - 0.5
    assert cosine[-8:].mean() > max(cosine[0], 0) + 0.04
    assert curve(finished, "tokens", "pair/target_variance").mean() > 0.01
    assert len(curve(finished, "tokens", "tuning/ade")) == 2
    metrics = json.loads((finished / "metrics.json").read_text())
    status, table, _ = command("train", workdir=finished, **FLAGS)
    assert status == 0
    for name in ("tokens_cloned", "tokens"):
        assert 0 < metrics[name]["loss"] < np.log(NETWORK.tokens)
        assert f"{metrics[name]['ade']:.2f}" in table


def test_pair_leaves_nothing_in_an_export_and_fine_tuning_leaves_the_encoders(finished):
    cloned, tuned = (
        wmdistill.load_traffic(finished / "export" / name) for name in ("tokens_cloned", "tokens")
    )
    with ocp.StandardCheckpointer() as reader:
        for path in ("export/tokens", "checkpoints/tokens/60/params"):
            stored = reader.restore(finished / path)
            assert jax.tree.map(np.shape, stored) == jax.tree.map(np.shape, blank_params(NETWORK))
        early, late = (
            reader.restore(finished / f"checkpoints/tokens/{n}/training_only") for n in (32, 60)
        )
    assert_trees_close(early["encoder"], late["encoder"])
    for part, before in cloned.params.items():
        same = jax.tree.all(jax.tree.map(np.array_equal, before, tuned.params[part]))
        assert same == (part in ("vocabulary", "road_net", "embedding"))


def test_loading_is_strict_about_missing_and_unexpected_keys(finished):
    blank = blank_params(NETWORK)
    for other in (blank | {"more": blank["head"]}, {n: blank[n] for n in blank if n != "head"}):
        with pytest.raises(DamageError):
            read_arrays(finished / "export" / "tokens", other)


def test_a_resumed_run_ends_the_same_and_any_checkpoint_exports(finished, command, tmp_path):
    run = shutil.copytree(finished, tmp_path / "run")
    (run / "metrics.json").unlink()
    for lost in ("export/tokens", "checkpoints/tokens/60"):
        shutil.rmtree(run / lost)
    assert command("train", workdir=run, **FLAGS)[0] == 0
    last = "checkpoints/tokens/60/about.json"
    assert (run / last).read_text() == (finished / last).read_text()
    assert command("export", workdir=run, output=tmp_path / "best")[0] == 0
    best, exported = map(
        wmdistill.load_traffic, (tmp_path / "best", finished / "export" / "tokens")
    )
    assert fingerprint(best) == fingerprint(exported)


def test_a_student_is_distilled_among_token_traffic(finished, tmp_path):
    given = [finished / "export" / "tokens", STORED / "run" / "export" / "world_model"]
    few = {"baselines": "none", "policy.optimiser.steps": 20, "policy.optimiser.batch_size": 4}
    data = {"train": generated(5)[:2], "validation": generated(5)[4:]}
    metrics = wmdistill.train("smoke", tmp_path, data, init_from=given, overrides=few)
    assert 0 <= metrics["student"]["failure_rate"] <= 1
    settings = json.loads((tmp_path / "config.json").read_text())["settings"]
    assert settings["config.distillation.traffic"] == "tokens"


def test_models_in_the_wrong_role_are_refused(finished, refusal, tmp_path):
    tokens, policy = finished / "export" / "tokens", STORED / "run" / "export" / "student"
    out = tmp_path / "out"
    assert "give it as traffic" in refusal("evaluate", policy=tokens, output=out)
    assert "is a token model, not a policy" in refusal("stress", policy=tokens, output=out)
    assert "not a policy" in refusal("train", workdir=out, init_from=policy, **FLAGS)
    lacking = {"config.distillation.traffic": "tokens"}
    assert "--init_from" in refusal("train", experiment="smoke", workdir=out, **lacking)
    assert not out.exists()


def test_probes_find_close_approaches_in_frozen_states(finished):
    model = wmdistill.load_traffic(finished / "export" / "tokens")
    scenes = [
        scene_of(track(30 + 12 * TIMES), track(55 + 7 * TIMES, side))._replace(id=str(side))
        for side in (2.5, 7.0)
    ]
    own = list(clips(scenes))
    figures = probe(model, own, own)
    assert figures["close_approach"]["cases"] > 0
    assert figures["close_approach"]["auc"] > 0.6
    assert figures["overlap"] == {"auc": None, "cases": 0}
    assert area_under_curve(np.array([1, 2, 2, 4]), np.array([0, 1, 0, 1], bool)) == 0.875


def test_the_control_shuffles_the_known_targets_among_themselves():
    known = jnp.arange(40).reshape(8, 5) % 3 > 0
    targets = jnp.arange(40.0).reshape(8, 5, 1)
    mixed = _shuffled(targets, known, jax.random.key(0))
    assert sorted(mixed[known].ravel()) == sorted(targets[known].ravel())
    assert (mixed[known] != targets[known]).mean() > 0.8


def test_the_matrix_gives_equal_updates_and_claims_only_clear_gains():
    stages = {name: own.tokens.fine_tuning for name, own in variants(default_experiment()).items()}
    assert len({stage.optimiser for stage in stages.values()}) == 1
    assert [name for name, stage in stages.items() if stage.closest_among] == ["cat_k"]
    assert [name for name, stage in stages.items() if stage.pair.shuffled] == ["shuffled_pair"]

    ids, noise, ones = np.arange(50), np.random.default_rng(0).normal(size=50), np.ones(50)
    noise -= noise.mean()
    one = {"ade": noise - 1, "metametric": noise + 0.05, "accuracy": noise - 1}
    found = _differences(
        {name: (ids, own, ones) for name, own in one.items()},
        dict.fromkeys(one, (ids, 0 * ones, ones)),
    )
    assert found["verdicts"] == {"ade": "better", "metametric": "no effect", "accuracy": "worse"}
