"""Costs, their gradients, and what guidance by them achieves."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import wmdistill
from tests.helpers import TIMES, diffusion_model, scene_of, track
from wmdistill import Collision, Effort, Goal, OnRoad, Pursuit, Speed, Tracking
from wmdistill.generation.costs import Function
from wmdistill.models.diffusion.controls import ACTIONS, roll_out
from wmdistill.models.diffusion.drafts import Draft
from wmdistill.models.diffusion.situation import Situation
from wmdistill.scene import geometry
from wmdistill.scene.agents import logged_boxes
from wmdistill.scene.pool import index_scene, join_scenes
from wmdistill.scene.ragged import stacked
from wmdistill.scene.scene import FUTURE, PRESENT
from wmdistill.sharding import compiler_options

# Coasting, the first runs into the second, and the third drifts over the road's edge.
TROUBLE = scene_of(
    track(30 + 12 * TIMES, 3.2), track(60 + 6 * TIMES, 3.9), track(20 + 9 * TIMES, -0.5 * TIMES)
)
COASTER = diffusion_model(0.01)
PATIENT = wmdistill.GuidanceConfig(steps=0, final_steps=150, final_radius=0.5)


@functools.cache
def blank():
    def make(pool):
        situation = Situation.in_log(pool, 0, jnp.array(PRESENT), jnp.arange(3))
        modes = roll_out(situation.start.take((..., None)), jnp.full((ACTIONS, 3, 2, 2), 0.1))
        return situation, Draft.in_log(pool, 0, jnp.arange(3), situation)._replace(modes=modes)

    return jax.jit(make)(join_scenes([index_scene(TROUBLE, [])]))


def bound(cost):
    return jax.tree.map(lambda field: jnp.asarray(field[0]), stacked([cost.bound(TROUBLE, 32)]))


def pursuers_cost(draft):
    game = bound(Pursuit(agents=2, evader=1))
    return game.players(blank()[1], lambda _: 0.0)[0].cost(draft)


@pytest.mark.parametrize(
    "cost",
    [
        Goal(agents=0, at=(130, 0)),
        Goal(agents=[0, 1], offset=(30, 2), time=4),
        Goal(agents="all", mode=1),
        Tracking(agents=1, path=[(1, 70, 3), (6, 110, 0)]),
        Tracking(mode=0),
        Tracking(agents="vehicles", log=True),
        Collision(),
        OnRoad(),
        Speed(low=7, high=10),
        Effort(),
        Function(function=lambda draft: jnp.sin(draft.agents.y).mean(axis=0)),
        pursuers_cost,
    ],
    ids=lambda cost: type(cost).__name__,
)
def test_each_gradient_agrees_with_finite_differences(cost):
    (situation, draft), rng = blank(), np.random.default_rng(0)
    own = bound(cost) if hasattr(cost, "bound") else cost
    both = jax.value_and_grad(lambda controls: own(draft.driven(situation, controls)))
    compiled = jax.jit(both, compiler_options=compiler_options(brief=True))
    controls = rng.normal(0, 0.02, (ACTIONS, 3, 2)).astype(np.float32)
    gradient = np.asarray(compiled(controls)[1])
    for _ in range(3):
        direction = np.sign(gradient) * rng.uniform(0, 2e-4, gradient.shape).astype(np.float32)
        change = compiled(controls + direction)[0] - compiled(controls - direction)[0]
        assert 0 < change / 2 == pytest.approx((gradient * direction).sum(), rel=0.03)


def test_costs_are_zero_where_all_is_well_and_name_who_is_in_trouble():
    draft = blank()[1]
    assert (jax.jit(bound(Collision()).each)(draft) > 0).tolist() == [True, True, False]
    assert (jax.jit(bound(OnRoad()).each)(draft) > 0).tolist() == [False, False, True]
    assert jax.jit(Draft.collides)(draft).any(axis=0).tolist() == [True, True, False]
    assert jax.jit(Draft.leaves_road)(draft).any(axis=0).tolist() == [False, False, True]
    assert bound(Speed(low=5, high=13))(draft) == bound(Effort())(draft) == 0


def guided(scene, *costs, model=COASTER, guidance=PATIENT):
    return next(wmdistill.generate_scenes(model, [scene], costs, agents=3, guidance=guidance))


def least_gap(scene):
    boxes = logged_boxes(scene.tracks).take(FUTURE)
    return geometry.box_separation(boxes.take((..., 0)), boxes.take((..., 1))).min()


def test_composed_costs_reach_a_goal_and_clear_the_trouble():
    def slow(draft):
        return 0.1 * jnp.abs(draft.agents.speed[-1] - 4) * (draft.rows == 2)

    made = guided(TROUBLE, Goal(agents=1, at=(135, 3.5)), Collision(), OnRoad(), slow)
    assert made.incidents == {"collision_rate": (0, 3), "off_road_rate": (0, 3)}
    miss = np.hypot(*made.scene.world_poses()[1, -1, :2] - [135, 3.5])
    assert made.goal_misses == pytest.approx([miss], abs=1e-2)
    assert miss < 0.5
    assert np.hypot(*made.scene.tracks.velocity[2, -1]) < 7


def test_guidance_passes_through_the_denoiser():
    def miss(weight):
        config = wmdistill.GuidanceConfig(8, radius=6, rate=20, final_steps=0)
        goal = Goal(agents=0, offset=(96, 0), weight=weight)
        return guided(TROUBLE, goal, model=diffusion_model(), guidance=config).goal_misses[0]

    assert miss(1.0) < miss(0.0) - 0.5


def test_two_vehicles_get_through_a_narrow_passage_without_touching():
    road, x = wmdistill.MapBuilder(), np.arange(0.0, 201, 2)
    half = np.interp(abs(x - 100), [6, 30], [1.9, 4.5])
    road.lane([(0, 0), (200, 0)])
    road.road_edge(np.column_stack([x, -half]))
    road.road_edge(np.column_stack([x, half])[::-1])
    scene = scene_of(track(50 + 9 * TIMES, -1.6), track(48 + 9 * TIMES, 1.6), road_map=road)
    made = guided(scene, Collision(), OnRoad(), Speed(low=5))
    assert made.incidents == {"collision_rate": (0, 2), "off_road_rate": (0, 2)}
    assert (made.scene.world_poses()[:, -1, 0] > 110).all()


def test_a_pursuer_closes_in_and_the_evader_gets_away():
    scene = scene_of(track(30 + 10 * TIMES), track(45 + 10 * TIMES, 3.5))
    made = guided(scene, Pursuit(agents=1, evader=0)).scene
    moved = np.hypot(*(made.tracks.position - scene.tracks.position)[..., :2].T).max(axis=0)
    assert 0 < least_gap(made) < 3
    assert (moved > 1).all()
