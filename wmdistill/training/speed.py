"""The speed benchmarks. A step is one driven car advanced 0.1 s."""

import dataclasses
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.sharding import Mesh

from wmdistill import sharding
from wmdistill.data.indexing import index_scenes
from wmdistill.data.loading import Data
from wmdistill.data.submissions import ROLLOUTS
from wmdistill.errors import InputError
from wmdistill.evaluation.driving import find_episodes, run_episodes
from wmdistill.evaluation.realism.scoring import score_scene
from wmdistill.evaluation.sim_agents import simulate_rollouts
from wmdistill.models.planner import initial_params, params_maker
from wmdistill.models.student import Student
from wmdistill.models.world_model import WorldModel
from wmdistill.scene.agents import Array
from wmdistill.scene.episodes import is_episode
from wmdistill.scene.scene import HORIZON, PRESENT, FeatureKind
from wmdistill.sim.drivers import PolicyDriver
from wmdistill.sim.idm import IdmTraffic, idm_action
from wmdistill.sim.observation import Observation
from wmdistill.sim.traffic import LogReplay
from wmdistill.sim.vehicle import Action
from wmdistill.training.cloning import Cloning
from wmdistill.training.distillation import Distillation
from wmdistill.training.experiment import Experiment
from wmdistill.training.samples import training_pool, training_scene
from wmdistill.training.step import Learner, OptimiserConfig
from wmdistill.training.world_fitting import WorldFitting

_MATRIX = 2048
_SCENES = 512
_REALISM_SCENES, _EVALUATED = 4, 4
_EPISODES_PER_DEVICE = 256


class _Onlooker(struct.PyTreeNode):
    """A policy without a network. It reads the whole observation, or the compiler would drop it."""

    period = 1

    def init(self, key: Array) -> Any:
        return ()

    def step(self, carry: Any, observation: Observation, key: Array) -> tuple[Any, Action]:
        everything = sum(jnp.sum(leaf, dtype=jnp.float32) for leaf in jax.tree.leaves(observation))
        acceleration, curvature = idm_action(observation)
        return carry, Action(acceleration + 1e-9 * everything, curvature)


def measure_speeds(config: Experiment, data: Data, seconds: float) -> dict[str, Any]:
    def rate(work: float, run: Callable[[], Any]) -> int:
        jax.block_until_ready(run())
        start, runs = time.perf_counter(), 0
        while runs < 2 or time.perf_counter() - start < seconds:
            jax.block_until_ready(run())
            runs += 1
        return round(work * runs / (time.perf_counter() - start))

    part, key = config.policy, jax.random.key(0)
    mesh = sharding.training_mesh(config.common_batch, config.machine)
    split = data.splits.get("train") or next(iter(data.splits.values()))
    start = time.perf_counter()
    scenes = index_scenes(split, np.arange(min(len(split), _SCENES)), training_scene)
    indexing = len(scenes) / (time.perf_counter() - start)
    whole = training_pool(scenes)
    pools = sharding.one_each(dict.fromkeys(range(mesh.size), whole), mesh)
    pool, cars = (
        sharding.replicate(whole.pool, mesh),
        find_episodes([s.indexed for s in scenes]).car,
    )
    if not len(cars):
        raise InputError(f"{data.name} has no episodes to time")
    cars = np.resize(np.random.default_rng(0).permutation(cars), _EPISODES_PER_DEVICE * mesh.size)
    student = Student(initial_params(part.network, False, key), part.network)
    network = config.world_model.network
    teacher = WorldModel(initial_params(network, True, key), network)

    def driving(policy: Any, traffic: Any) -> int:
        driver = PolicyDriver(policy)
        return rate(len(cars) * HORIZON, lambda: run_episodes(mesh, pool, cars, driver, traffic))

    def training(objective: Any, optimiser: OptimiserConfig) -> int:
        learner, anchored = Learner(optimiser, mesh, config.machine), objective is fitting
        state = learner.initial_state(params_maker(objective.network, anchored, key))
        objective, key_data = sharding.replicate((objective, jax.random.key_data(key)), mesh)

        def run() -> Any:
            nonlocal state
            state, report = learner.round(state, objective, pools, key_data)
            return report

        return rate(optimiser.batch_size * objective.updates, run)

    def distilling(traffic: Any) -> int:
        settings = dataclasses.replace(config.distillation, traffic=traffic)
        objective = Distillation(part.network, part.loss, teacher, teacher, settings)
        return training(objective, part.optimiser)

    few = [split[at] for at in range(min(len(split), _REALISM_SCENES))]
    agent_steps = ROLLOUTS * HORIZON * sum(scene.tracks.valid[:, PRESENT].sum() for scene in few)
    scorable = [
        (scene, rollouts, 2025, scene.tracks.id[is_episode(scene.tracks)][:_EVALUATED])
        for scene, (_, rollouts) in zip(few, simulate_rollouts(few, "constant"), strict=True)
        if is_episode(scene.tracks).any() and FeatureKind.ROAD_EDGE in scene.road_map.kind
    ]
    fitting = WorldFitting(network, config.world_model.loss, config.fitting)
    cloning = Cloning(part.network, part.loss, config.cloning)
    return {
        "matmul_gflops": rate(2 * _MATRIX**3 * mesh.size / 1e9, _matmul(mesh)),
        "sim_steps_per_s": driving(_Onlooker(), LogReplay(pool.log)),
        "evaluate_steps_per_s": driving(student, LogReplay(pool.log)),
        "evaluate_idm_steps_per_s": driving(student, IdmTraffic.among_logged(pool)),
        "distill_steps_per_s": distilling("log"),
        "distill_world_steps_per_s": distilling("world_model"),
        "clone_examples_per_s": training(cloning, part.optimiser),
        "fit_examples_per_s": training(fitting, config.world_model.optimiser),
        "simulate_steps_per_s": rate(agent_steps, lambda: list(simulate_rollouts(few, teacher))),
        "score_scenes_per_s": rate(len(scorable), lambda: [score_scene(*job) for job in scorable]),
        "index_scenes_per_s": round(indexing, 1),
        "student_parameters": sum(leaf.size for leaf in jax.tree.leaves(student.params)),
        "scenes": len(scenes),
        "devices": f"{mesh.size} x {jax.devices()[0].device_kind}",
    }


def _matmul(mesh: Mesh) -> Callable[[], Any]:
    square = sharding.replicate(np.full((_MATRIX, _MATRIX), 0.5, np.float32), mesh)
    rows = jax.device_put(np.tile(square, (mesh.size, 1)), sharding.batched(mesh))
    multiply = sharding.map_batch(lambda right, left: left @ right, mesh, shared=1)
    return lambda: multiply(square, rows)
