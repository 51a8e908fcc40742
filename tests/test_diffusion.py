"""The diffusion model: its schedules, samplers and dynamics, and what it can and cannot see."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import wmdistill
from tests.helpers import TIMES, assert_trees_close, diffusion_model, scene_of, track
from wmdistill.models.diffusion.controls import (
    ACTIONS,
    LEG_ACTIONS,
    UNITS,
    executed,
    logged_controls,
    roll_out,
)
from wmdistill.models.diffusion.model import first_noise
from wmdistill.models.diffusion.sampler import Sampler, signal_shares
from wmdistill.models.diffusion.situation import Situation
from wmdistill.scene.agents import logged_agents
from wmdistill.scene.map_builder import MapBuilder
from wmdistill.scene.pool import index_scene, join_scenes
from wmdistill.scene.scene import DT, PRESENT
from wmdistill.sim import vehicle

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("schedule", "published"),
    [("cosine", [0.9983, 0.8987, 0.4938, 0.00097]), ("log", [0.6543, 0.2773, 0.1198, 0.0035])],
)
def test_the_schedules_have_the_published_values(schedule, published):
    assert signal_shares(schedule, 50)[[1, 10, 25, 49]] == pytest.approx(published, rel=5e-3)


def two_bumps(noisy, share, means=np.array([-2.0, 1.0]), odds=np.array([0.3, 0.7]), spread=0.3):
    """The exact denoiser for a mixture of two normals."""
    variance, offsets = share * spread**2 + 1 - share, noisy[:, None] - jnp.sqrt(share) * means
    weights = jax.nn.softmax(np.log(odds) - offsets**2 / (2 * variance))
    return (weights * (means + jnp.sqrt(share) * spread**2 / variance * offsets)).sum(axis=1)


@pytest.mark.parametrize("stochastic", [False, True])
def test_both_samplers_draw_a_known_mixture(stochastic):
    sampler = Sampler.of("cosine", 400, 400, stochastic)
    drawn = np.asarray(sampler(two_bumps, jax.random.normal(KEY, (20_000,)), jax.random.key(1)))
    low, high = drawn[drawn < -0.5], drawn[drawn > -0.5]
    assert len(low) / len(drawn) == pytest.approx(0.3, abs=0.015)
    assert [low.mean(), high.mean()] == pytest.approx([-2, 1], abs=0.02)
    assert [low.std(), high.std()] == pytest.approx([0.3, 0.3], abs=0.015)


@pytest.mark.parametrize("schedule", ["cosine", "log"])
def test_five_steps_of_ddim_keep_both_bumps(schedule):
    drawn = Sampler.of(schedule, 50, 5, False)(two_bumps, jax.random.normal(KEY, (20_000,)), KEY)
    assert (drawn < -0.5).mean() == pytest.approx(0.3, abs=0.06)


def starts(*speeds):
    scene = scene_of(*(track(30 + v * TIMES, 10.0 * n) for n, v in enumerate(speeds)))
    return jax.tree.map(jnp.asarray, logged_agents(scene.tracks).take(PRESENT))


def test_any_controls_give_a_drive_that_the_vehicle_model_can_repeat():
    start = starts(0.5, 4, 25)
    path = roll_out(start, 6 * jax.random.normal(KEY, (ACTIONS, 3, 2)))
    pace = path.speed - path.acceleration * DT / 2
    actions = vehicle.Action(path.acceleration, path.yaw_rate / jnp.maximum(pace, 1e-6))
    repeated = jax.lax.scan(lambda car, own: (vehicle.advance(car, own),) * 2, start, actions)[1]
    assert_trees_close(repeated[:5], path[:5], atol=0.02)
    assert path.speed.min() > -1e-4


def test_logged_controls_undo_a_rollout_and_never_span_a_gap():
    start = starts(10, 15)
    controls = jax.random.uniform(KEY, (ACTIONS, 2, 2), minval=-1)
    path = roll_out(start, controls)
    states = jax.tree.map(lambda first, rest: jnp.vstack([first, rest]), start, path)
    assert_trees_close(executed(path), controls, atol=1e-3)
    found, known = logged_controls(states._replace(valid=states.valid.at[5, 1].set(False)))
    assert np.argwhere(~known).tolist() == [[2, 1]]
    assert_trees_close(found, controls * known[..., None], atol=1e-3)


def test_a_car_that_has_braked_to_rest_starts_again_at_once():
    controls = np.zeros((ACTIONS, 1, 2), np.float32)
    controls[:20, :, 0], controls[20:, :, 0] = -4 / UNITS[0], 1 / UNITS[0]
    assert roll_out(starts(2), controls).speed[-1, 0] == pytest.approx(4, abs=1e-3)


@jax.jit
def sampled(model, pool, rows):
    situation = Situation.in_log(pool, 0, jnp.array(PRESENT), rows, 512)
    return situation.path(model.sample(model.encode(situation), first_noise(KEY, rows), KEY))


def sample(scene, *rows, steps=2):
    model = diffusion_model(0.5)
    model = model.replace(config=dataclasses.replace(model.config, sampler_steps=steps))
    path = sampled(model, join_scenes([index_scene(scene, [])]), np.array(rows))
    return path._replace(x=path.x + scene.origin[0])


def test_neither_the_order_of_agents_nor_empty_places_change_a_sample():
    scene = scene_of(track(30 + 10 * TIMES), track(45 + 8 * TIMES, 3.5))
    path = sample(scene, 0, 1, 7)
    assert_trees_close(
        sample(scene, 9, 1, 0).take((..., np.array([2, 1])))[:2],
        path.take((..., slice(2)))[:2],
        1e-2,
    )
    assert not path.valid[:, 2].any()


def test_one_denoising_sees_a_scripted_agent_only_as_time_passes_and_never_its_own_log():
    scene = scene_of(track(30 + 10 * TIMES), track(45 + 10 * TIMES))

    def stopping(*agents):
        position = scene.tracks.position.copy()
        position[agents, :, 0] -= 9 * np.maximum(TIMES - 4.05, 0)
        changed = scene._replace(tracks=scene.tracks._replace(position=position))
        return sample(changed, 0, 8, 9, steps=1).x

    usual, own, lead = stopping(), stopping(0), stopping(1)
    np.testing.assert_array_equal(own, usual)
    np.testing.assert_array_equal(lead[:40], usual[:40])
    assert lead[-1, 0] != usual[-1, 0]


def test_a_sample_climbs_a_hill():
    road, x = MapBuilder(), np.arange(0.0, 400)
    road.lane(np.column_stack([x, 0 * x, 0.08 * x]))
    along = 30 + 10 * TIMES
    scene = scene_of(np.column_stack([along, 0 * along, 0.08 * along + 0.8]), road_map=road)
    path = sampled(diffusion_model(0.01), join_scenes([index_scene(scene, [])]), np.arange(3))
    assert path.z[-1, 0] - path.z[0, 0] == pytest.approx(6.3, abs=0.8)


def test_a_later_plan_has_the_same_noise_for_the_same_seconds():
    first, later = first_noise(KEY, np.array([3, 5])), first_noise(KEY, np.array([5]), 2, 1)
    np.testing.assert_array_equal(later[:, 0], first[LEG_ACTIONS : 3 * LEG_ACTIONS, 1])


def test_as_traffic_it_draws_different_futures_and_never_sees_the_log():
    def futures(change):
        late = change * np.maximum(TIMES - 1.15, 0)
        scene = scene_of(track(30 + 10 * TIMES - late), track(50 + 10 * TIMES, 3.5))
        return next(wmdistill.simulate_rollouts([scene], diffusion_model(), rollouts=2))[1].x

    x = futures(0)
    np.testing.assert_allclose(futures(8), x, atol=1e-3)
    assert x[:, :, 0] == pytest.approx(np.array([[41, 61]] * 2), abs=0.05)
    assert abs(x[0] - x[1]).max() > 1e-3
