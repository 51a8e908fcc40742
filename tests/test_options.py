"""The options that the studies vary, and the calibration that they report."""

import importlib

import jax
import numpy as np
import pytest
from wmdistill.experiments.studies.ablations import VARIANTS

from tests.helpers import TIMES, TINY, pool_of, scene_of, student, track, untrained
from wmdistill import settings, sharding
from wmdistill.models.planner import Planner
from wmdistill.models.world_model import WorldModel
from wmdistill.sim.observation import observe_scene
from wmdistill.training.calibration import coverage
from wmdistill.training.distillation import Distillation, DistillationConfig
from wmdistill.training.objective import LossConfig
from wmdistill.training.world_fitting import FittingConfig, WorldFitting

CONVOY = scene_of(track(50 + 10 * TIMES), track(30 + 10 * TIMES))
QUICK = {"compiler_options": sharding.compiler_options(brief=True)}


@pytest.mark.parametrize("study", ["seeds", "ablations", "drift"])
def test_each_study_starts_from_sound_settings(study):
    config = importlib.import_module(f"wmdistill.experiments.studies.{study}").default_experiment()
    variants = [settings.override(config, changes) for changes in VARIANTS.values()]
    for variant in variants:
        settings.check(variant)
    assert len(set(variants)) == len(VARIANTS)


def test_the_bottleneck_adds_noise_only_in_training_and_less_with_more_bits():
    seen, weights = observe_scene(CONVOY, 0), {"params": student().params}

    def noise(bits):
        network = Planner(settings.override(TINY, {"bottleneck_bits": bits}))
        apply = jax.jit(network.apply, **QUICK)
        noisy = apply(weights, seen, rngs={"noise": jax.random.key(0)})
        return np.abs(noisy.location - apply(weights, seen).location).mean()

    assert noise("0") == 0
    assert noise("16") > 5 * noise("160") > 0


def test_noisy_context_moves_the_other_agents_and_not_the_label():
    data = pool_of(CONVOY)
    example = jax.jit(WorldFitting.example, **QUICK)
    clean, noisy = (
        example(WorldFitting(TINY, LossConfig(), config), data, jax.random.key(0))
        for config in (FittingConfig(), FittingConfig(noisy_context=1.0))
    )
    moved = clean.observation.agents.x != noisy.observation.agents.x
    assert np.array_equal(moved, clean.observation.agents.valid)
    assert np.allclose(clean.target.plan, noisy.target.plan, atol=1e-5)


def test_calibration_tells_wide_scales_from_narrow_ones():
    teacher, data = untrained(WorldModel), pool_of(CONVOY)
    config = DistillationConfig(rollout_steps=2, traffic="log", states="log")
    objective = Distillation(TINY, LossConfig(), teacher, teacher, config)

    def covered(log_scale):
        params = jax.tree.map(np.zeros_like, student().params)
        params["head"]["scale"]["bias"][:] = log_scale
        return coverage(student().replace(params=params), objective, data)["action"]

    assert covered(8.0)["50%"] == 1
    assert covered(-20.0)["95%"] < 0.3
