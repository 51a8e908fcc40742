"""Counterfactual tests, on traffic and policies whose responses are known."""

import csv
import json

import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from PIL import Image

import wmdistill
from tests.helpers import LANE_WIDTH, TIMES, generated, scene_of, token_model, track
from wmdistill.errors import InputError
from wmdistill.evaluation.stress.interventions import INTERVENTIONS, vehicles
from wmdistill.evaluation.stress.manifest import mine
from wmdistill.sim.idm import idm_action
from wmdistill.sim.traffic import ConstantVelocity

# Each has one pair for its intervention, in which track 0 responds.
FOLLOWING = scene_of(track(30 + 12 * TIMES), track(55 + 12 * TIMES))._replace(id="=following")
ABREAST = scene_of(track(30 + 12 * TIMES), track(45 + 12 * TIMES, LANE_WIDTH))._replace(
    id="abreast"
)
ACROSS = scene_of(track(30 + 12 * TIMES), track(90, 6 * TIMES - 42))._replace(id="across")
DATA = {"validation": [FOLLOWING, ABREAST, ACROSS]}
NEAR = [name for name in INTERVENTIONS if name != "control"]


def stress(*arguments, **options):
    return wmdistill.stress(*arguments, data=DATA, rollouts=2, **options)["interventions"]


def test_mining_finds_the_pairs_and_depends_on_the_seed_alone():
    found = {
        (p.intervention, p.scenario_id, p.responder, p.actor) for p in mine(DATA["validation"])
    }
    assert {entry for entry in found if entry[2] == 0} == {
        ("lead_braking", "=following", 0, 1),
        ("control", "=following", 0, 1),
        ("cut_in", "abreast", 0, 1),
        ("crossing", "across", 0, 1),
        ("stalled_car", "abreast", 0, 0),
        ("stalled_car", "across", 0, 0),
    }
    scenes = generated(20)
    assert mine(scenes, 3, seed=1) == mine(scenes, 3, seed=1) != mine(scenes, 3, seed=2)


def test_scripts_begin_where_their_agents_are_and_can_be_driven():
    for pair in mine(scenes := generated(20), 10):
        own, intervention = vehicles(scenes[pair.position]), INTERVENTIONS[pair.intervention]
        script = intervention.script(own[pair.responder], own[pair.actor])
        if not intervention.made_up:
            np.testing.assert_allclose(script[0, :2], own[pair.actor].poses[0, :2], atol=0.3)
        speeds = np.hypot(*np.diff(script[:, :2], axis=0).T) / 0.1
        assert np.abs(speeds[5:] - speeds[:-5]).max() < 0.5 * 5


def test_blind_traffic_crashes_only_when_forced():
    figures = stress("constant")
    for name in NEAR:
        assert figures[name]["forced_pair_collision_rate"] == 1
        assert figures[name]["forced_minimum_time_to_collision"] == 0
        assert figures[name]["normal_scene_collision_rate"] == 0
        assert figures[name]["speed_change_at_3_s"] == 0
    assert figures["lead_braking"]["normal_minimum_gap"] == pytest.approx(25 - 4.5, abs=0.3)
    assert figures["lead_braking"]["forced_scene_collision_rate"] == 1
    assert figures["stalled_car"]["normal_minimum_gap"] is None
    assert figures["control"]["forced_pair_collision_rate"] == 0


class Careful(struct.PyTreeNode):
    period = 1

    def init(self, key):
        return ()

    def step(self, carry, observation, key):
        return carry, idm_action(observation)


@pytest.mark.parametrize("driver", [("idm",), ("constant", Careful())])
def test_a_careful_driver_brakes_as_traffic_and_as_a_policy(driver):
    figures = stress(*driver)
    for name in ("lead_braking", "cut_in"):
        assert figures[name]["forced_pair_collision_rate"] == 0
        assert figures[name]["speed_change_at_3_s"] < -1
        assert 0 < figures[name]["forced_minimum_gap"] < 15
    assert figures["control"]["shift"] == 0


class Herd(ConstantVelocity):
    """Everyone takes the mean velocity of all, however far away."""

    def step(self, carry, inputs, key):
        agents = inputs.world.agents
        agents = agents._replace(vx=jnp.full_like(agents.vx, agents.vx.mean(where=agents.valid)))
        return super().step(carry, inputs._replace(world=inputs.world._replace(agents=agents)), key)


def test_the_control_changes_nothing_under_local_attention_and_shows_global():
    figures = stress(token_model())
    assert figures["control"]["shift"] == 0 < figures["control"]["seed_noise"]
    assert stress(Herd())["control"]["shift"] > 5


def test_the_command_writes_figures_videos_and_a_manifest_that_repeats_them(
    command, refusal, tmp_path
):
    first = wmdistill.stress("constant", data=DATA, rollouts=2, output=tmp_path / "a", videos=1)
    assert json.loads((tmp_path / "a" / "metrics.json").read_text()) == first
    assert len(first["interventions"]["cut_in"]["curves"]["forced_gap"]["intervals"]) == 80
    rows = list(csv.DictReader((tmp_path / "a" / "pairs.csv").read_text().splitlines()))
    assert len(rows) == first["pairs"]
    assert rows[0]["scenario_id"] == "'=following"
    assert (tmp_path / "a" / "report.html").exists()
    with Image.open(next((tmp_path / "a").glob("lead_braking-*.gif"))) as video:
        video.seek(79)
        left, right = np.split(np.array(video.convert("RGB"))[30:], 2, axis=1)
    assert 0 < (left != right).mean() < 0.02
    assert (right == (0xD6, 0x33, 0x6C)).all(axis=-1).any()

    manifest = tmp_path / "a" / "manifest.json"
    assert wmdistill.stress("constant", data=DATA, rollouts=2, manifest=manifest, pairs=1) == first
    assert "mined from other data" in refusal("stress", manifest=manifest, output=tmp_path / "b")
    assert "already exists" in refusal("stress", output=tmp_path / "a")
    manifest.write_text(manifest.read_text().replace('"cut_in"', '"lead_braking"'))
    with pytest.raises(InputError, match="do not suit lead_braking"):
        wmdistill.stress("constant", data=DATA, manifest=manifest)
    options = {
        "traffic": "constant",
        "pairs": 1,
        "rollouts": 1,
        "output": tmp_path / "c",
    }
    status, table, _ = command("stress", **options)
    assert status == 0
    assert "| lead_braking " in table


def test_history_alone_is_refused():
    history = wmdistill.make_scene("past", np.arange(22.0).reshape(1, 11, 2))
    with pytest.raises(InputError, match="only history"):
        wmdistill.stress(data={"validation": [history]})
