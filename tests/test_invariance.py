"""What must not change a result: the future, the frame, and padding."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.helpers import assert_trees_close, drive, generated, student, untrained
from wmdistill.models.world_model import LearnedTraffic, WorldModel
from wmdistill.scene.capacity import Capacity, Extents, padded
from wmdistill.scene.episodes import is_episode
from wmdistill.scene.pool import index_scene, join_scenes
from wmdistill.scene.scene import PRESENT
from wmdistill.sim.anchors import logged_anchor
from wmdistill.sim.drivers import PolicyDriver
from wmdistill.sim.observation import observe
from wmdistill.sim.rollout import rollout, start_episode

JUNCTION = generated(5)[1]
CARS = np.flatnonzero(is_episode(JUNCTION.tracks))


def with_scrambled_future(scene):
    rng = np.random.default_rng(0)

    def scrambled(values):
        values = values.copy()
        values[:, PRESENT + 1 :] = rng.permutation(values[:, PRESENT + 1 :], axis=0)
        return values

    names = "position", "velocity", "size"
    tracks = scene.tracks._replace(**{n: scrambled(getattr(scene.tracks, n)) for n in names})
    tracks = tracks._replace(heading=tracks.heading + np.float32(0.3) * (np.arange(91) > PRESENT))
    signals = scene.signals._replace(state=scrambled(scene.signals.state))
    return scene._replace(tracks=tracks, signals=signals)


@pytest.fixture(scope="module")
def two_futures():
    """The junction and its scrambled twin, with the same routes."""
    true = index_scene(JUNCTION, CARS)
    false = index_scene(with_scrambled_future(JUNCTION), CARS)._replace(routes=true.routes)
    return join_scenes([true]), join_scenes([false])


@jax.jit
def decisions(pool, policy, teacher, cars):
    def decide(car):
        scene, agent, route = jax.tree.map(lambda field: field[car], pool.cars)
        world = pool.log.world(scene, PRESENT)
        seen = observe(pool.roads, scene, world, agent, route)
        anchor = logged_anchor(pool.log, scene, agent, PRESENT, 25, world.agents.take(agent))
        return policy(seen), teacher.plan(seen, anchor)

    return jax.vmap(decide)(cars)


def decide(pool, first=0):
    return decisions(pool, student(), untrained(WorldModel), first + jnp.arange(len(CARS)))


def test_the_future_changes_the_teachers_target_and_not_the_students_action(two_futures):
    (action, target), (twin_action, twin_target) = map(decide, two_futures)
    assert_trees_close(action, twin_action)
    assert np.ptp(action.acceleration) > 0.01
    assert (np.abs(target.plan.x - twin_target.plan.x).max(axis=1) > 1e-3).mean() > 0.6


def test_unanchored_traffic_never_sees_the_future(two_futures):
    @jax.jit
    def simulate(pool, policy, model):
        episode = start_episode(pool, jnp.array([0, 1]), jnp.array(PRESENT))
        parts = PolicyDriver(policy), LearnedTraffic(model, None)
        key = jax.random.key(0)
        return rollout(pool.roads, episode, *parts, 12, key, lambda _, step: ((), step.after))

    true, false = (simulate(pool, student(), untrained(WorldModel)) for pool in two_futures)
    assert_trees_close(true, false)
    assert true.agents.x.shape[:2] == (2, 12)


def moved(scene, angle, shift):
    cos, sin = np.cos(angle), np.sin(angle)
    turn = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])

    def place(points):
        return (points @ turn + shift).astype(np.float32)

    tracks, road_map, signals = scene.tracks, scene.road_map, scene.signals
    return scene._replace(
        tracks=tracks._replace(
            position=place(tracks.position),
            heading=tracks.heading + np.float32(angle),
            velocity=(tracks.velocity @ turn[:2, :2]).astype(np.float32),
        ),
        road_map=road_map._replace(points=place(road_map.points)),
        signals=signals._replace(stop_point=place(signals.stop_point)),
    )


@pytest.mark.parametrize(("angle", "shift"), [(2.1, (310, -77, 40)), (-8.0, (0, 0, 0))])
def test_moving_and_rotating_a_scene_changes_no_decision(two_futures, angle, shift):
    elsewhere = join_scenes([index_scene(moved(JUNCTION, angle, shift), CARS)])
    assert_trees_close(decide(elsewhere), decide(two_futures[0]), atol=5e-3)


def test_padding_changes_no_decision(two_futures):
    """In a pool with larger scenes, every array is wider, and its spare places hold their data."""
    crowd = jax.tree.map(lambda a: np.concatenate([a] * 9), JUNCTION.tracks)
    crowded = index_scene(JUNCTION._replace(tracks=crowd), CARS)
    absent = crowd._replace(
        valid=crowd.valid & (np.arange(len(crowd.id)) < len(crowd.id) / 9)[:, None]
    )
    hollow = index_scene(JUNCTION._replace(tracks=absent), CARS)
    pool = join_scenes([crowded, hollow, *map(index_scene, generated(5))])
    assert pool.log.agent_rows.width > two_futures[0].log.agent_rows.width
    assert_trees_close(decide(pool, first=len(CARS)), decide(two_futures[0]), atol=1e-5)


def test_a_pool_that_is_padded_to_a_capacity_gives_the_same_decisions(two_futures):
    pool = two_futures[0]
    capacity = Capacity(Extents.of(pool), 100)
    roomy = padded(pool, capacity.extents(2))
    assert capacity.level(Extents.of(pool)) == 0 < capacity.level(Extents.of(roomy))
    assert_trees_close(decide(roomy), decide(pool), atol=1e-5)


def test_moving_and_rotating_a_scene_changes_no_outcome():
    far = moved(JUNCTION, 0.7, (55, 20, -9))._replace(origin=np.array([4e6, -7e5, 100]))
    outcome = drive([JUNCTION, far], "brake").outcome._replace(x=None, y=None, heading=None)
    halves = (slice(len(CARS)), slice(len(CARS), None))
    assert_trees_close(*(jax.tree.map(lambda a, h=h: a[h], outcome) for h in halves), atol=2e-3)
