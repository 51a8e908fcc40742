import jax
import numpy as np
import pytest

from tests.helpers import TIMES, assert_trees_close, scene_of, track
from wmdistill.sim.observation import observe_scene
from wmdistill.sim.protocols import PLAN_STEPS, Plan, Target
from wmdistill.sim.vehicle import Action
from wmdistill.training.refinement import RefinementConfig, refine

AHEAD = PLAN_STEPS / 10
STRAIGHT_ON = Target(Plan(10 * AHEAD, 0 * AHEAD, 0 * AHEAD, 10 + 0 * AHEAD), Action(0.0, 0.0))


def refined(*others, y=0.0, config=RefinementConfig(centre_cost=0.0)):
    seen = observe_scene(scene_of(track(30 + 10 * TIMES, y), *others, heading=0.0), 0)
    agents = seen.agents.take((slice(6), None))
    futures = agents._replace(x=agents.x + agents.vx * AHEAD, y=agents.y + agents.vy * AHEAD)
    return jax.jit(refine, static_argnums=3)(STRAIGHT_ON, seen, futures, config)


def test_a_plan_with_room_stands():
    assert_trees_close(refined(track(90 + 10 * TIMES)), STRAIGHT_ON, atol=0.01)


def test_a_plan_moves_away_from_a_kerb():
    target = refined(y=-1.2)
    assert target.action.curvature > 1e-3
    assert target.plan.y[-1] > 0.2
    assert target.action.acceleration == pytest.approx(0, abs=1e-3)


def test_a_plan_brakes_for_a_slower_car_and_hurries_from_a_faster_one():
    assert refined(track(48 + 6 * TIMES)).action.acceleration < -0.5
    assert refined(track(14 + 13 * TIMES)).action.acceleration > 0.3


def test_a_plan_gives_room_to_a_car_alongside():
    assert refined(track(30 + 10 * TIMES, 2.2)).plan.y[-1] < -0.15


def test_a_plan_is_drawn_toward_the_lanes_centre():
    assert refined(y=0.6, config=RefinementConfig()).plan.y[-1] < -0.1


def test_without_costs_the_target_is_the_world_models_own():
    config = RefinementConfig(agent_cost=0.0, edge_cost=0.0, centre_cost=0.0)
    target = refined(track(48 + 6 * TIMES), y=-1.2, config=config)
    np.testing.assert_array_equal(target.plan.x, STRAIGHT_ON.plan.x)
    assert tuple(target.action) == (0, 0)
