from collections import Counter

import numpy as np

from tests.helpers import generated
from wmdistill.data.census import take_census
from wmdistill.data.generated.scenes import GeneratedScenes
from wmdistill.scene.polylines import planar_length
from wmdistill.scene.scene import SignalState


def test_a_scene_depends_on_its_seed_and_position_alone():
    assert GeneratedScenes(3, seed=7)[2].digest() == generated(5)[2].digest()
    assert GeneratedScenes(3, seed=8)[2].origin.tolist() != generated(5)[2].origin.tolist()


def test_drivers_hardly_ever_collide_or_leave_the_road():
    census = sum((Counter(take_census(scene)) for scene in generated(50)), Counter())
    assert census["episodes"] > 200
    assert census["log_collides"] + census["log_leaves_road"] <= 0.02 * census["episodes"]


def test_drivers_change_lanes_and_sit_off_centre():
    changes = sits = 0
    for scene in generated(50)[::5]:
        lanes = scene.road_map.points[scene.road_map.offsets[:-1][scene.road_map.kind == 0], 1]
        y = scene.tracks.position[scene.tracks.valid.all(axis=1), :, 1]
        lane = np.abs(y[..., None] - lanes).argmin(axis=-1)
        changes += (np.ptp(lane, axis=1) > 0).sum()
        aside = np.abs(y - lanes[lane])
        sits += (((aside > 0.25) & (aside < 0.5)).sum(axis=1) > 30).sum()
    assert changes >= 3
    assert sits >= 10


def test_drivers_wait_at_red_lights_and_stop_signs():
    def standing_near(scene, points):
        stands = scene.tracks.valid & (planar_length(scene.tracks.velocity) < 0.7)
        gaps = planar_length(scene.tracks.position[stands][:, None] - points)
        return (gaps < 7).any()

    red = [
        s.signals.stop_point[(s.signals.state == SignalState.STOP).any(1)] for s in generated(50)
    ]
    assert sum(map(standing_near, generated(50), red, strict=True)) >= 6
    signs = [
        s.road_map.points[s.road_map.offsets[:-1][s.road_map.kind == 3]] for s in generated(50)
    ]
    assert sum(map(standing_near, generated(50), signs, strict=True)) >= 6
