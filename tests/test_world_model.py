"""A small world model is fitted to generated scenes, and then questioned."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.helpers import TIMES, TINY, drive, fitted, generated, pool_of, scene_of, student, track
from wmdistill import sharding
from wmdistill.models.planner import initial_params
from wmdistill.models.world_model import WorldModel
from wmdistill.nn.encoder import NetworkConfig
from wmdistill.sim.observation import observe_scene
from wmdistill.sim.protocols import Anchor
from wmdistill.training.distillation import Distillation, DistillationConfig
from wmdistill.training.objective import LossConfig
from wmdistill.training.step import Learner, OptimiserConfig
from wmdistill.training.world_fitting import FittingConfig, WorldFitting

LONE_CAR = scene_of(track(30 + 10 * TIMES))
CONVOY = scene_of(track(50 + 10 * TIMES), track(30 + 10 * TIMES))


@pytest.fixture(scope="module")
def teacher():
    network = NetworkConfig(width=64, blocks=2, agent_width=32, map_width=8, heads=2)
    learner = Learner(OptimiserConfig(2500, 64, learning_rate=5e-3), sharding.local_mesh(1))
    objective = WorldFitting(network, LossConfig(), FittingConfig(obstructed=0.3))
    params = initial_params(network, True, jax.random.key(0))
    state, _ = fitted(learner, objective, pool_of(*generated(20)), params, rounds=250)
    return WorldModel(jax.device_get(state.params), network)


def test_from_a_displaced_start_the_teacher_returns_to_its_anchor(teacher):
    result = drive([LONE_CAR], teacher, displaced=True)
    x, y = result.outcome.x[0] + LONE_CAR.origin[0], result.outcome.y[0] + LONE_CAR.origin[1]
    assert abs(y[0]) > 0.4
    assert np.abs(y[-20:]).max() < 0.15
    assert x[-1] == pytest.approx(120, abs=1)


def test_a_different_anchor_gives_a_different_plan(teacher):
    seen, plan = observe_scene(LONE_CAR, 0), jax.jit(WorldModel.plan)
    for x, y, speed in [(30, 0, 10), (30, 2, 10), (30, -2, 10), (24, 0, 6), (34, 0, 12.5)]:
        anchor = Anchor(*jnp.array([x, y, 1, 0, speed, 3.0]), jnp.array(True))
        planned = plan(teacher, seen, anchor).plan
        assert planned.x[-1] == pytest.approx(x, abs=1.5)
        assert planned.y[-1] == pytest.approx(y, abs=0.6)


def test_learned_traffic_stops_for_a_car_that_replayed_traffic_runs_into(teacher):
    replayed, learned = (drive([CONVOY], "brake", traffic).outcome for traffic in ("log", teacher))
    assert replayed.collision[0]
    assert replayed.struck_from_behind[0]
    assert not learned.collision[0]


def test_training_states_are_the_students_own_and_traffic_responds_to_them(teacher):
    data = pool_of(CONVOY, cars=np.array([0]))
    settings = DistillationConfig(start_noise=0.0, max_stray=100.0)
    objective = Distillation(TINY, LossConfig(), teacher, teacher, settings)
    collect = jax.jit(Distillation.collect, compiler_options=sharding.compiler_options(True))

    def states_of_a_student_that_always(acceleration):
        params = jax.tree.map(np.zeros_like, student().params)
        params["head"]["location"]["bias"].reshape(5, -1)[:, -2] = acceleration
        examples, _ = collect(objective, params, data, jax.random.key(3))
        seen, slowest = examples.observation, examples.observation.ego.speed.argmin()
        follower_speed = seen.agents.speed[slowest, 0]
        # At rest the car is further from its log than any state that training learns from.
        slowed = np.abs(seen.ego.speed - 6).argmin()
        return seen.ego.speed[slowest], follower_speed, examples.target.action.acceleration[slowed]

    speed, follower_speed, label = states_of_a_student_that_always(0.0)
    assert (speed, follower_speed, label) == pytest.approx((10, 10, 0), abs=0.7)
    speed, follower_speed, label = states_of_a_student_that_always(-2.5)
    assert speed < 0.5
    assert follower_speed < 7
    assert label > 0.7
