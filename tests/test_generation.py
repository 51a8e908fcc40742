"""The commands around the diffusion model: train, generate, attack and harden."""

import json

import jax
import numpy as np
import pytest

import wmdistill
from tests.helpers import (
    MICRO_DIFFUSION,
    ROOT,
    STORED,
    TIMES,
    diffusion_model,
    drive,
    scene_of,
    track,
)
from wmdistill import settings
from wmdistill.data.writing import write_scenes
from wmdistill.generation import escape
from wmdistill.generation.cost_file import read_costs
from wmdistill.generation.scenes import checked
from wmdistill.models.diffusion.situation import logged_worlds, without
from wmdistill.models.exports import save_export
from wmdistill.scene.pool import index_scene, join_scenes
from wmdistill.scene.scene import FUTURE, PRESENT, STEPS
from wmdistill.sim.logged_drive import LoggedDrive
from wmdistill.training.samples import training_scene

EXPORTS = STORED / "run" / "export"


def abreast(name, speed=10):
    scene = scene_of(track(30 + speed * TIMES), track(36 + speed * TIMES, 3.5), track_id=[4, 9])
    return scene._replace(id=name, recording=name)


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    folder = tmp_path_factory.mktemp("given")
    save_export(folder / "model", diffusion_model(0.01))
    splits = {"a": "train", "b": "train", "c": "validation", "d": "validation"}
    write_scenes(folder / "data", [(split, abreast(name)) for name, split in splits.items()])
    return {"model": folder / "model", "data": folder / "data"}


def test_training_learns_and_exports_a_model_that_is_traffic(given, tmp_path, command, refusal):
    own = settings.flatten(MICRO_DIFFUSION, "network.") | {"agents": 2, "pieces": 32}
    own |= {"optimiser.steps": 40, "optimiser.batch_size": 4, "optimiser.learning_rate": 0.02}
    flags = {f"config.diffusion.{name}": value for name, value in own.items()}
    scenes = [
        scene_of(track(30 + 5 * TIMES + TIMES**2 / 2))._replace(id=n, recording=n) for n in "ab"
    ]
    write_scenes(tmp_path / "data", zip(("train", "validation"), scenes, strict=True))
    run = tmp_path / "run"
    status, printed, _ = command(
        "train", experiment="diffusion_small", data=tmp_path / "data", workdir=run, **flags
    )
    assert status == 0
    assert "minADE" in printed
    # Coasting would miss by 10.9 m.
    assert json.loads((run / "metrics.json").read_text())["diffusion"]["ade"] < 5
    assert command("export", workdir=run, output=tmp_path / "export")[0] == 0
    assert wmdistill.load_traffic(tmp_path / "export").config == MICRO_DIFFUSION
    assert "as traffic" in refusal("evaluate", policy=given["model"], output=tmp_path / "out")
    assert "not a diffusion model" in refusal("attack", model=EXPORTS / "student", policy="x")


def test_generate_writes_scenes_that_stay_in_their_split_and_can_be_used(given, tmp_path, command):
    (tmp_path / "own.py").write_text(
        "import jax\ndef calm(draft):\n    return 0.01 * jax.numpy.sum(draft.controls**2)"
    )
    (tmp_path / "costs.toml").write_text(
        '\ufeff[[goal]]\r\nagents = 9\r\nscene = "c"\r\noffset = [70, 0]\r\n'
        '[function]\r\nfunction = "own.py:calm"\r\n[guidance]\r\nsteps = 0\r\nfinal_steps = 60\r\n'
    )
    output = tmp_path / "new"
    flags = {"costs": tmp_path / "costs.toml", "samples": 2, "agents": 1, "output": output}
    assert "Wrote 8 scenes" in command("generate", **given, **flags)[1]
    made = list(wmdistill.load_scenes(output, "validation"))
    assert [(scene.source, scene.recording) for scene in made] == [(n, n) for n in "ccdd"]
    assert len({scene.id for scene in made}) == 4
    logged = abreast("c").world_poses()
    assert made[0].world_poses()[1, -1, 0] == pytest.approx(46 + 70, abs=1)
    assert made[2].world_poses()[1, -1, 0] == pytest.approx(46 + 80, abs=1)
    np.testing.assert_array_equal(made[0].world_poses()[0], logged[0])
    np.testing.assert_array_equal(made[0].world_poses()[:, : PRESENT + 1], logged[:, : PRESENT + 1])
    assert wmdistill.evaluate("log", output)["episodes"] == 8
    assert command("render", data=output, output=tmp_path / "new.png")[0] == 0


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[goal", "costs.toml"),
        ("[gaol]", "[goal]"),
        ("weight = 2", "not one of the tables"),
        ("[collision]\nmargn = 1", "margin"),
        ("[collision]\nweight = -1", "weight is -1"),
        ("[collision]\nagents = 1.5", "a role"),
        ("[goal]", "exactly one of"),
        ("[goal]\nmode = 3", "to 2"),
        ("[goal]\nat = [1, nan]", "a pair of numbers"),
        ("[goal]\nat = [1, 2]\ntime = 9", "time is 9"),
        ("[goal]\nmode = 0\nagents = 5", "no track 5"),
        ("[effort]\nagents = 'sdc'", "role sdc"),
        ("[goal]\nmode = 0\nscene = 'z'", "scene z is not in the data"),
        ("[tracking]\npath = [[2, 0, 0], [1, 5, 0]]", "must rise"),
        ("[tracking]\npath = [[2, 0], [3, 5, 0]]", "rows of time"),
        ("[speed]\nlow = 5\nhigh = 4", "high is 4"),
        ("[function]\nfunction = 'absent.py:cost'", "absent.py"),
        ("[[pursuit]]\n[[pursuit]]", "only one pursuit"),
        ("[pursuit]\nevader = 'all'", "one agent"),
        ("[guidance]\nsteps = 'many'", "guidance.steps"),
    ],
)
def test_a_faulty_cost_is_named_and_nothing_is_written(given, tmp_path, refusal, text, named):
    (tmp_path / "costs.toml").write_text(text)
    flags = {"costs": tmp_path / "costs.toml", "output": tmp_path / "new"}
    assert named in refusal("generate", **given, **flags)
    assert [path.name for path in tmp_path.iterdir()] == ["costs.toml"]


def test_the_manuals_cost_files_are_sound(tmp_path):
    blocks = (ROOT / "docs" / "generation.md").read_text().split("```toml\n")[1:]
    assert blocks
    for block in blocks:
        (tmp_path / "costs.toml").write_text(block.partition("```")[0])
        assert checked(read_costs(tmp_path / "costs.toml")[0], diffusion_model())


def test_only_a_scenes_subjects_are_learned_from():
    own = training_scene(abreast("a")._replace(subjects=(9,)))
    assert own.indexed.cars.tolist() == [1]
    assert set(own.agent_steps[:, 1]) == {1}


@pytest.mark.parametrize(("gap", "survives"), [(40, True), (9, False)])
def test_the_planner_stops_for_a_blocked_road_if_there_is_room(gap, survives):
    blockers = [track(45 + gap + 0 * TIMES, side) for side in (-0.5, 2.0, 4.5)]
    pool = join_scenes([index_scene(scene_of(track(30 + 15 * TIMES), *blockers), [])])

    def plan(pool):
        others = without(logged_worlds(pool, 0, np.arange(STEPS)[FUTURE]), 0).agents
        return escape.escape(pool.roads, 0, LoggedDrive.of(pool.log, 0, 0, PRESENT), others, 1)

    path, found = jax.jit(plan)(pool)
    assert found == survives
    assert not survives or path.speed.min() < 1


def test_harden_learns_from_training_scenes_alone_and_resumes(given, tmp_path, command, refusal):
    flags = given | {"teacher": EXPORTS / "world_model", "policy": EXPORTS / "student"}
    flags |= {"experiment": "smoke", "workdir": tmp_path, "config.hardening.rounds": 1}
    flags |= {"config.hardening.passed": 1}
    status, printed, _ = command("harden", **flags)
    assert status == 0
    manifest = json.loads((tmp_path / "round_1" / "scenes" / "wmdistill.json").read_text())
    assert list(manifest["splits"]) == ["train"]
    hard = list(wmdistill.load_scenes(tmp_path / "round_1" / "scenes", "train"))
    assert {scene.source for scene in hard} <= {"a", "b"}
    # The policy fails the hard ones and passes the rest. The escape, now the log, fails none.
    result = drive(hard, wmdistill.load_policy(flags["policy"]))
    assert result.episodes.track_id.tolist() == [scene.subjects[0] for scene in hard]
    alone = wmdistill.attack(given["model"], flags["policy"], given["data"], split="train", seed=1)
    assert 0 < result.outcome.failed.sum() == alone["hard_scenes"] <= len(hard)
    assert not result.log_failed.any()
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["before"]["scored_episodes"] == metrics["after"]["scored_episodes"] == 4
    policies = map(wmdistill.load_policy, (flags["policy"], tmp_path / "export" / "student"))
    first, last = (jax.tree.leaves(policy.params) for policy in policies)
    assert not all(map(np.array_equal, first, last, strict=True))
    assert command("harden", **flags)[1] == printed
    assert "other settings" in refusal("harden", **flags, seed=1)


def test_an_episode_with_nobody_to_pursue_it_counts_as_it_was(given):
    kinds = np.array([wmdistill.AgentKind.VEHICLE, wmdistill.AgentKind.CYCLIST], np.int32)
    scenes = [s._replace(tracks=s.tracks._replace(kind=kinds)) for s in map(abreast, "ab")]
    rates = wmdistill.attack(given["model"], EXPORTS / "student", {"validation": scenes})
    assert rates["attacked_rate"] == rates["hard_scenes"] == 0
    assert rates["failure_rate"] == rates["ordinary_failure_rate"]
