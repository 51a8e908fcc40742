"""However a round is laid out over devices, it learns the same."""

import dataclasses
import json
import logging
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import wmdistill
from tests.helpers import (
    TINY,
    assert_trees_close,
    drive,
    fitted,
    generated,
    pool_of,
    student,
    untrained,
)
from wmdistill import mappings, sharding
from wmdistill.errors import InputError
from wmdistill.evaluation.benchmark import Trial, courses, run_trials
from wmdistill.models.world_model import WorldModel
from wmdistill.scene.episodes import is_episode
from wmdistill.sharding import MachineConfig
from wmdistill.training.cloning import Cloning, CloningConfig
from wmdistill.training.distillation import Distillation, DistillationConfig
from wmdistill.training.divergence import require_sound
from wmdistill.training.feed import Hand
from wmdistill.training.objective import LossConfig
from wmdistill.training.step import Learner, OptimiserConfig

# The clip is low enough to act, so that a wrong norm shows.
OPTIMISER = OptimiserConfig(steps=10, batch_size=16, gradient_clip=0.1)
REMAT = dataclasses.replace(TINY, remat=True)
SPLIT = MachineConfig(fsdp=2, shard_from=512, micro_batches=2)


def test_one_device_and_four_with_fsdp_accumulation_and_remat_give_the_same_round():
    teacher, data = untrained(WorldModel), pool_of(generated(5)[1])
    settings = DistillationConfig(rollout_steps=2, traffic="log")
    objective = Distillation(TINY, LossConfig(), teacher, teacher, settings)
    one, report = fitted(
        Learner(OPTIMISER, sharding.local_mesh(1)), objective, data, student().params
    )
    learner = Learner(OPTIMISER, sharding.training_mesh(16, SPLIT), SPLIT)
    four, sharded_report = fitted(learner, objective.replace(network=REMAT), data, student().params)
    assert_trees_close(one.optimiser, four.optimiser, atol=1e-7, rtol=1e-2)
    assert_trees_close(one.params, four.params, atol=5e-5)
    assert_trees_close(report, sharded_report, atol=1e-4, rtol=1e-3)
    assert np.abs(one.params["head"]["logit"]["bias"]).max() > 1e-4
    for tree in (four.params, four.optimiser[0].mu):
        head = tree["head"]["location"]
        assert head["kernel"].addressable_shards[0].data.shape == (32, 65)
        assert head["bias"].sharding.is_fully_replicated


def observation():
    scene = generated(5)[1]
    return wmdistill.observe_scene(scene, scene.tracks.id[is_episode(scene.tracks)][0])


def test_remat_keeps_less_for_the_backward_pass():
    seen = observation()

    def kept(network):
        def plan(params):
            return student().replace(params=params, config=network).hypotheses(seen).location

        backward = jax.eval_shape(lambda params: jax.vjp(plan, params)[1], student().params)
        return sum(leaf.shape == (32, TINY.map_width) for leaf in jax.tree.leaves(backward))

    assert kept(REMAT) < kept(TINY)


def test_bfloat16_stays_near_float32_and_keeps_its_outputs_in_float32():
    seen = observation()
    rough = student().replace(config=dataclasses.replace(TINY, dtype="bfloat16"))
    exact, rounded = (jax.jit(model.hypotheses)(seen) for model in (student(), rough))
    assert rounded.location.dtype == np.float32
    assert 0 < np.abs(exact.location - rounded.location).max() < 0.2


def test_a_scene_whose_loss_is_not_finite_is_named_alone():
    scenes = generated(5)[:2]
    data = pool_of(*scenes)
    rows = data.pool.log.agent_rows
    data.pool.log.agents.vx[:, rows.start[1] : rows.start[1] + rows.count[1]] = np.nan
    learner = Learner(OPTIMISER, sharding.local_mesh(2))
    _, report = fitted(
        learner, Cloning(TINY, LossConfig(), CloningConfig()), data, student().params
    )
    hand = Hand(data, {place: [scene.id for scene in scenes] for place in range(2)}, 0)
    with pytest.raises(InputError, match=rf"at step 31 of .* on the scenes {scenes[1].id}\. "):
        require_sound("cloned", 30, [report], hand)


def test_each_episode_counts_once_and_draws_alike_however_they_are_divided():
    scenes = generated(5)
    one = drive(scenes, student(), displaced=True)
    many = run_trials(courses(scenes, None, 2), {"": Trial(student(), displaced=True)}, dict)[""]
    assert len(many.log_failed) == sum(is_episode(scene.tracks).sum() for scene in scenes)
    np.testing.assert_array_equal(one.episodes.tags(), many.episodes.tags())
    assert_trees_close(one.outcome.y[:, :10], many.outcome.y[:, :10], atol=1e-2)


def test_a_streamed_run_compiles_each_round_once(tmp_path, caplog):
    overrides = {
        "world_model.optimiser.steps": 60,
        "policy.optimiser.steps": 60,
        "data.resident_scenes": 0,
        "data.pool_scenes": 8,
        "data.shards": 1,
        "data.examples_per_scene": 80,
        "distillation.traffic": "log",
        "machine.save_minutes": 0,
    }
    data = {"train": generated(5)[:1] * 10, "validation": generated(5)[:1]}
    jax.clear_caches()  # Or earlier tests' programs could have that done in mid-run.
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        wmdistill.train("smoke", tmp_path, data, overrides=overrides)
    # The two baselines share theirs.
    assert caplog.text.count("Finished XLA compilation of jit(_round)") == 3
    # Of the checkpoints made by the clock, only the last is kept.
    assert {path.name for path in tmp_path.glob("checkpoints/world_model/*")} == {"30", "50", "60"}


@pytest.mark.skipif(sys.platform != "linux", reason="the limit is Linux's")
def test_programs_are_dropped_only_when_mappings_run_short(monkeypatch):
    def taken(share):
        monkeypatch.setattr(mappings, "_SHARE", share)
        mappings.make_room_for_programs()
        return len(Path("/proc/self/maps").read_bytes().splitlines())

    before = taken(0)
    assert taken(1) < before + 400
    drive(generated(5)[:1], student())
    assert taken(1) > before + 400 > taken(0)


def test_the_footprint_shows_no_collective_in_a_rollout(tmp_path):
    flags = [
        "--config.machine.fsdp=4",
        "--config.machine.shard_from=512",
        "--config.baselines=none",
    ]
    flags += ["--experiment=smoke", "--devices=8", f"--output={tmp_path}/out.json"]
    subprocess.run([sys.executable, "-m", "wmdistill", "footprint", *flags], check=True)
    figures = json.loads((tmp_path / "out.json").read_text())
    stage = figures["stages"]["student"]
    assert figures["mesh"] == {"data": 2, "fsdp": 4}
    assert not stage["collectives"]["collect"]
    assert {"all-gather", "all-reduce"} <= set(stage["collectives"]["update"])
    assert 0 < stage["megabytes"]["state"] < 12e-6 * stage["parameters"] / 2
