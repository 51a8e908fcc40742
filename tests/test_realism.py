"""The realism scorer: against Waymo's results, against brute force, and on faulty submissions."""

import gzip
import json
import shutil
import tarfile

import numpy as np
import pytest

import wmdistill
from tests import womd_files
from tests.helpers import TIMES, generated, scene_of, track
from wmdistill.data.readers.womd_schema import Submission
from wmdistill.data.submissions import Method, write_submission
from wmdistill.evaluation.realism.metametric import features
from wmdistill.evaluation.realism.nearest import Metric, Segments, nearest_segments, project
from wmdistill.evaluation.realism.scenario import from_scene
from wmdistill.scene.scene import FeatureKind

REFERENCES = ["637f_official", "637f_red_light", "ee51_constant_velocity", "ee51_noisy_log"]


@pytest.mark.parametrize("year", [2024, 2025])
@pytest.mark.parametrize("name", REFERENCES)
def test_every_figure_is_the_official_one(real_data, name, year):
    submission = real_data / "realism" / f"{name}.binproto"
    official = json.loads(submission.with_suffix(".json").read_text())[str(year)]
    result = wmdistill.score(real_data / "samples" / "womd_scenario", submission, year)
    ours = result["scenes"][official["metrics"].pop("scenario_id")]
    expected = official["metrics"] | {k: v for k, v in official["buckets"].items() if k in ours}
    assert ours == pytest.approx(expected, abs=1e-4)
    assert result["mean"] == ours


@pytest.mark.parametrize("metric", [Metric(-1.0, 3.0), Metric(1.0, 0.0)])
@pytest.mark.parametrize("seed", range(4))
def test_the_pruned_search_finds_what_brute_force_finds(seed, metric):
    rng = np.random.default_rng(seed)
    steps = [rng.normal(0, rng.choice([0.3, 8]), (rng.integers(2, 90), 3)) for _ in range(30)]
    lines = [(rng.normal(0, 60, 3) + own.cumsum(axis=0)) * [1, 1, 0.1] for own in steps]
    segments = Segments.of([line.astype(np.float32) for line in [*lines, lines[0]]])
    points = np.hstack([rng.normal(0, scale, (3, 333)) for scale in (3, 50, 900)]).astype("f4")
    offset = points[..., None] - segments.start[:, None]
    distances = np.linalg.norm(project(offset, segments.vector, metric)[1], axis=0)
    found = nearest_segments(points, segments, metric)
    np.testing.assert_allclose(distances[range(999), found], distances.min(axis=1), 1e-5, 1e-5)
    assert (segments.line[found] < len(lines)).all()  # Of twins, the first.


def replayed(scene, rollouts=32):
    return next(wmdistill.simulate_rollouts([scene], "log", rollouts))[1]


def test_features_of_a_car_that_closes_on_another():
    scene = scene_of(track(30 + 10 * TIMES), track(60 + 8 * TIMES), size=[[4, 2, 1.5]] * 2)
    found, _ = features(from_scene(scene, [0]), replayed(scene, 1))
    gap = 26 - 2 * TIMES[11:90]
    expected = {
        "linear_speed": 10,
        "distance_to_nearest_object": gap,
        "time_to_collision": np.minimum(gap / 2, 5),
        "distance_to_road_edge": -1.25,
    }
    for name, values in expected.items():
        assert found[name][0, 1, :-1] == pytest.approx(values, abs=1e-2), name


def test_rollouts_that_leave_the_road_or_collide_lose_those_likelihoods():
    scene = scene_of(track(30 + 10 * TIMES), track(30 + 10 * TIMES, 3.5))
    log = replayed(scene)
    y = log.y.copy()
    y[:8, 0] -= 3
    y[8:24, 0] += 3
    faithful, wild = (
        wmdistill.score_scene(scene, r, evaluated=[0]) for r in (log, log._replace(y=y))
    )
    assert faithful["collision_indication_likelihood"] == pytest.approx(1, abs=1e-4)
    assert (wild["simulated_offroad_rate"], wild["simulated_collision_rate"]) == (0.25, 0.5)
    assert wild["offroad_indication_likelihood"] == pytest.approx(24.001 / 32.002)
    assert wild["average_displacement_error"] == pytest.approx(0.75 * 3 * 80 / 91)
    assert wild["min_average_displacement_error"] == 0
    assert wild["metametric"] < faithful["metametric"] - 0.18


def flagged(scene):
    """Its last track is the self-driving car, as in the files that the tests write."""
    count = np.flatnonzero(scene.tracks.valid.all(axis=1))[-1] + 1
    tracks = scene.tracks._make(field[:count] for field in scene.tracks)
    return scene._replace(tracks=tracks._replace(is_sdc=np.arange(count) == count - 1))


SCENES = [flagged(scene) for scene in generated(5)[:2]]


@pytest.fixture
def logs(tmp_path):
    (tmp_path / "logs.tfrecord").write_bytes(womd_files.tfrecord(*map(womd_files.scenario, SCENES)))
    return tmp_path / "logs.tfrecord"


def submit(folder, scenes):
    write_submission(folder, scenes, len(scenes), Method("test"))
    return next(folder.iterdir())


def test_a_shard_a_folder_and_an_archive_score_alike_and_as_arrays_do(logs, tmp_path, command):
    shard = submit(tmp_path / "shards", list(wmdistill.simulate_rollouts(SCENES[::-1], "constant")))
    with tarfile.open(tmp_path / "all.tar.gz", "w:gz") as archive:
        archive.add(shard.parent, "folder")
        archive.add(logs, f"folder/._{shard.name}")
    shutil.copy(tmp_path / "all.tar.gz", shard.parent)
    packed = tmp_path / "logs.tfrecord.gz"
    packed.write_bytes(gzip.compress(logs.read_bytes()))
    results = []
    for scenarios, submission in (
        (logs, shard),
        (packed, shard.parent),
        (logs, tmp_path / "all.tar.gz"),
    ):
        assert (
            command("score", scenarios=scenarios, submission=submission, output=tmp_path / "out")[0]
            == 0
        )
        results.append(json.loads((tmp_path / "out").read_text()))
    assert results[0] == results[1] == results[2]
    for scene, (_, rollouts) in zip(
        SCENES, wmdistill.simulate_rollouts(SCENES, "constant"), strict=True
    ):
        direct = wmdistill.score_scene(scene, rollouts)
        assert results[0]["scenes"][scene.id] == pytest.approx(direct, abs=1e-3)


def trajectory(message):
    return message.scenario_rollouts[0].joint_scenes[5].simulated_trajectories[1]


def set_x(values):
    return lambda message: setattr(
        trajectory(message), "center_x", np.array(values, "f4").tobytes()
    )


def drop_everywhere(message):
    for joint in message.scenario_rollouts[0].joint_scenes:
        del joint.simulated_trajectories[1]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (
            lambda m: m.scenario_rollouts[0].joint_scenes[5].simulated_trajectories.pop(1),
            "{scene}: agent {agent} is missing in rollout 5",
        ),
        (drop_everywhere, "{scene}: agent {agent} is missing from"),
        (lambda m: m.scenario_rollouts[0].joint_scenes.pop(), "{scene} has 31 rollouts"),
        (set_x([0] * 79), "{scene}: agent {agent} has 79 steps"),
        (set_x([np.nan] * 80), "{scene}: agent {agent} has x = nan"),
        (
            lambda m: setattr(m.scenario_rollouts[0], "scenario_id", "other"),
            "scene other, which is not in",
        ),
        (lambda m: m.scenario_rollouts.append(m.scenario_rollouts[0]), "{scene} is given twice"),
    ],
)
def test_a_faulty_submission_is_refused_by_scene_and_agent(logs, tmp_path, refusal, spoil, words):
    shard = submit(tmp_path / "shards", [(SCENES[0].id, replayed(SCENES[0]))])
    message = Submission.FromString(shard.read_bytes())
    words = words.format(scene=SCENES[0].id, agent=trajectory(message).object_id)
    spoil(message)
    shard.write_bytes(message.SerializeToString())
    assert words in refusal("score", scenarios=logs, submission=shard, output=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_cut_shard_or_archive_is_refused(logs, tmp_path, refusal):
    shard, packed = (
        submit(tmp_path / "s", [(SCENES[0].id, replayed(SCENES[0]))]),
        tmp_path / "s.tgz",
    )
    with tarfile.open(packed, "w:gz") as archive:
        archive.add(shard, shard.name)
    for path, words in ((shard, "is cut off"), (packed, "damaged archive")):
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
        assert words in refusal("score", scenarios=logs, submission=path, output=tmp_path / "out")


def test_a_scene_without_road_edges_is_refused():
    scene, kinds = SCENES[0], SCENES[0].road_map.kind
    kinds = np.where(kinds == FeatureKind.ROAD_EDGE, FeatureKind.ROAD_LINE, kinds)
    with pytest.raises(wmdistill.InputError, match=f"scene {scene.id} has no road edges"):
        wmdistill.score_scene(
            scene._replace(road_map=scene.road_map._replace(kind=kinds)), replayed(scene)
        )
