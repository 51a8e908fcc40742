"""The driving benchmark's rules, on scenes whose outcome is known."""

import csv
import json

import numpy as np
import pytest
from flax import struct

import wmdistill
from tests.helpers import TIMES, drive, generated, scene_of, straight_road, track
from wmdistill.data.census import take_census
from wmdistill.evaluation import lanes
from wmdistill.evaluation.summary import Result, summarise
from wmdistill.scene.scene import Signals, SignalState
from wmdistill.sim.idm import idm_action
from wmdistill.sim.observation import observe_scene
from wmdistill.sim.vehicle import Action

CAR = track(30 + 10 * TIMES)


class Constant(struct.PyTreeNode):
    """A user's own policy."""

    action: Action
    period = 1

    def init(self, key):
        return ()

    def step(self, carry, observation, key):
        return carry, self.action


class RuleBased(struct.PyTreeNode):
    period = 2

    def init(self, key):
        return 0

    def step(self, carry, observation, key):
        return carry + 1, idm_action(observation)


def lifted(points, z):
    return np.column_stack([points, np.full(len(points), z)])


def appearing(points, step):
    return np.where(np.arange(91)[:, None] >= step, points, np.nan)


def with_edge_across(z):
    road = straight_road()
    road.road_edge([(80, -5, z), (80, 5, z)])
    return scene_of(CAR, road_map=road)


def with_signal(state):
    signals = Signals(np.array([0]), np.array([[80.0, 0, 0]]), np.full((1, 91), state))
    return scene_of(CAR, signals=signals)


RULES = {  # A scene, and whether its log collides, leaves the road, and runs a red light.
    "free road": (scene_of(CAR, track(80, 3.5)), (0, 0, 0)),
    "parked in the way": (scene_of(CAR, track(80, 1.5)), (1, 0, 0)),
    "parked on a bridge": (scene_of(lifted(CAR, 0), lifted(track(80), 4)), (0, 0, 0)),
    "appears ahead": (scene_of(CAR, appearing(track(80), 30)), (1, 0, 0)),
    "appears on top": (scene_of(CAR, appearing(track(80), 50)), (0, 0, 0)),
    "is gone by then": (scene_of(CAR, appearing(track(80), 60)[::-1]), (0, 0, 0)),
    "edge across": (with_edge_across(0), (0, 1, 0)),
    "edge below": (with_edge_across(-4), (0, 0, 0)),
    "red": (with_signal(SignalState.STOP), (0, 0, 1)),
    "green": (with_signal(SignalState.GO), (0, 0, 0)),
}


def test_rules_of_failure_and_the_census_agree_with_what_is_expected():
    outcome = drive([scene for scene, _ in RULES.values()], "log").outcome
    found = np.column_stack([outcome.collision, outcome.off_road, outcome.red_light])
    assert dict(zip(RULES, map(tuple, found), strict=True)) == {n: e for n, (_, e) in RULES.items()}
    for name, (scene, expected) in RULES.items():
        census = take_census(scene)
        assert (census["log_collides"], census["log_leaves_road"]) == expected[:2], name


def test_an_episode_is_a_vehicle_that_is_always_there_and_travels_ten_metres():
    tracks = track(1.3 * TIMES), track(30 + 1.2 * TIMES), appearing(CAR, 1), track(200 + 2 * TIMES)
    scene = scene_of(*tracks, kind=[1, 1, 1, 3], track_id=[7, 8, 9, 10])
    assert drive([scene], "log").episodes.track_id.tolist() == [7]


def test_progress_is_capped_and_episodes_that_the_log_fails_are_not_scored():
    scenes = [RULES[name][0]._replace(id=name) for name in ("free road", "parked in the way")]
    slow, fast = (summarise(drive(scenes, Constant(Action(a, 0.0)))) for a in (-2.5, 1.0))
    assert (slow["episodes"], slow["scored_episodes"], slow["log_failure_rate"]) == (2, 1, 0.5)
    assert (slow["progress"], fast["progress"]) == pytest.approx((20 / 80, 1), abs=0.01)
    assert slow["failure_rate"] == fast["failure_rate"] == 0
    assert slow["acceleration_p95"] == pytest.approx(2.5, abs=0.01)
    assert fast["ade"] == pytest.approx(np.mean((TIMES[1:81] ** 2) / 2), rel=0.01)
    assert summarise(drive(scenes, Constant(Action(0.0, -0.01))))["off_road_rate"] == 1


def test_an_action_that_is_not_finite_is_an_error_and_not_a_pass():
    scenes = [RULES[name][0] for name in ("free road", "parked in the way")]
    with pytest.raises(wmdistill.InputError, match="not finite"):
        drive(scenes, Constant(Action(np.nan, 0.0)))


def test_intervals_resample_scenes_and_not_episodes():
    one = drive([RULES["free road"][0]], "log")
    outcome = type(one.outcome)(*(field.repeat(400, axis=0) for field in one.outcome))
    outcome = outcome._replace(collision=np.arange(400) < 200)

    def width(scenes):
        episodes = one.episodes._replace(scenario_id=np.arange(400) * scenes // 400)
        summary = summarise(Result(episodes, outcome, np.zeros(400, bool)))
        return np.ptp(summary["intervals"]["failure_rate"])

    assert width(400) == pytest.approx(2 * 1.96 * 0.5 / 20, rel=0.15)
    assert width(16) == pytest.approx(2 * 1.96 * 0.5 / 4, rel=0.15)


def test_outputs_are_in_the_world_frame_and_names_stay_text(tmp_path):
    shift = np.array([512_345.25, 4_100_000.5])
    scene = wmdistill.make_scene("=cmd()", (CAR + shift)[None], track_id=[42])
    metrics = wmdistill.evaluate("log", {"validation": [scene]}, output=tmp_path / "out")
    assert json.loads((tmp_path / "out/metrics.json").read_text()) == metrics
    assert metrics["traffic"] == "log"
    stored = np.load(tmp_path / "out/trajectories.npz")
    assert (stored["scenario_id"].tolist(), stored["track_id"].tolist()) == (["=cmd()"], [42])
    np.testing.assert_allclose(np.dstack([stored["x"], stored["y"]])[0], CAR[11:] + shift, 0, 1e-4)
    (row,) = csv.DictReader((tmp_path / "out/episodes.csv").read_text().splitlines())
    assert (row["scenario_id"], row["failed"]) == ("'=cmd()", "0")


def test_scenes_with_only_history_are_not_scored():
    scene = wmdistill.make_scene("history", CAR[None, :11])
    with pytest.raises(wmdistill.InputError, match="only history"):
        wmdistill.evaluate("log", {"validation": [scene]})


def test_idm_traffic_keeps_its_distance_and_obeys_signals():
    convoy = scene_of(track(50 + 10 * TIMES), CAR)
    # The logged car runs the red light into where the braking car stops, 17 m past the line.
    signals = Signals(np.array([0]), np.array([[80.0, 0, 0]]), np.full((1, 91), SignalState.STOP))
    crossing = scene_of(track(97, 27 - 10 * TIMES), CAR, signals=signals)
    green = crossing._replace(signals=crossing.signals._replace(state=np.full((1, 91), 6)))
    assert drive([convoy, crossing], "brake").outcome.collision[[0, 2]].all()
    assert not drive([convoy, crossing], "brake", "idm").outcome.collision[[0, 2]].any()

    red_light, green_light = (idm_action(observe_scene(s, 1, 30)) for s in (crossing, green))
    assert red_light.acceleration < -1 < 0 < green_light.acceleration


def test_a_rule_based_policy_follows_generated_roads():
    summary = summarise(drive(generated(10), RuleBased(), "idm"))
    assert summary["off_road_rate"] < 0.03
    assert summary["off_route_rate"] == summary["red_light_rate"] == 0
    assert summary["progress"] > 0.9


def test_lane_suites_pass_a_policy_that_steers_and_fail_one_that_does_not(tmp_path):
    steering = wmdistill.evaluate_lanes(RuleBased(), output=tmp_path)
    assert steering["lane_centre"]["cases"] == 24
    assert steering["lane_change"]["cases"] == 20
    assert steering["lane_centre"]["passed"] + steering["lane_change"]["passed"] >= 30
    assert np.load(tmp_path / "trajectories.npz")["x"].shape == (44, lanes.DURATION)
    rigid = wmdistill.evaluate_lanes(Constant(Action(0.0, 0.0)))
    assert rigid["lane_centre"]["passed"] == rigid["lane_change"]["passed"] == 0
