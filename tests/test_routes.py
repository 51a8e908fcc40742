import numpy as np
import pytest

from tests.helpers import LANE_WIDTH, TIMES, assert_trees_close, generated, scene_of, track
from wmdistill.scene import polylines
from wmdistill.scene.episodes import is_episode
from wmdistill.scene.map_builder import MapBuilder
from wmdistill.scene.routes import find_routes
from wmdistill.sim.observation import observe_scene


def route(x, y=0.0, **options):
    scene = scene_of(track(x, y), **options)
    found = find_routes(scene, [0])
    return found._replace(x=found.x + scene.origin[0], y=found.y + scene.origin[1])


def lane_change(at):
    return LANE_WIDTH / (1 + np.exp(-2 * (TIMES - at)))


@pytest.mark.parametrize("travel", [TIMES**2, 3 * TIMES, 25 * TIMES, np.minimum(9 * TIMES, 20)])
def test_neither_timing_nor_the_end_of_the_log_shows(travel):
    assert_trees_close(route(31 + travel), route(31 + 10 * TIMES), atol=1e-3)


@pytest.mark.parametrize("offset", [-1.2, 0.9, np.sin(TIMES)])
def test_the_place_within_the_lane_does_not_show(offset):
    assert_trees_close(route(31 + 10 * TIMES, offset), route(31 + 10 * TIMES), atol=1e-3)


def chained_road():
    """Two lanes, each made of 40 m pieces."""
    builder = MapBuilder()
    for y in (0, LANE_WIDTH):
        for x in range(0, 400, 40):
            builder.lane([(x, y), (x + 40, y)])
    builder.link_by_geometry()
    return builder


@pytest.mark.parametrize("options", [{}, {"road_map": chained_road()}])
def test_where_a_lane_change_was_made_does_not_show(options):
    early, late = (route(51 + 12 * TIMES, lane_change(at), **options) for at in (2.5, 7))
    assert_trees_close(early, late, atol=1e-3)
    np.testing.assert_allclose(early.y, LANE_WIDTH, atol=1e-3)


def test_routes_follow_turns_and_survive_retiming_there():
    turned = 0
    for scene in generated(20)[1::5]:
        tracks, cars = scene.tracks, np.flatnonzero(is_episode(scene.tracks))
        routes = find_routes(scene, cars)
        for row, car in enumerate(cars):
            line = np.column_stack([routes.x[row], routes.y[row]])
            _, gaps = polylines.project(tracks.position[car, :, None, :2], line[:-1], line[1:])
            assert gaps.min(axis=1).max() < 1.2
            turned += np.ptp(tracks.heading[car]) > 1
        late = (np.linspace(0, 1, 91) ** 1.5 * 90).round().astype(int)
        retimed = tracks._replace(
            position=tracks.position[:, late], heading=tracks.heading[:, late]
        )
        assert_trees_close(find_routes(scene._replace(tracks=retimed), cars), routes, atol=1e-3)
    assert turned


def test_without_a_map_there_is_no_route():
    seen = observe_scene(scene_of(track(10 * TIMES), road_map=None), track_id=0)
    assert not seen.route.valid
    assert not seen.pieces.valid.any()
    assert seen.ego.speed == pytest.approx(10, abs=1e-3)
