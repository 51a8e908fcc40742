"""The speed benchmarks. A step is one driven car advanced 0.1 s."""

import dataclasses
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from wmdistill import sharding
from wmdistill.data.indexing import index_scenes
from wmdistill.data.loading import Data
from wmdistill.data.submissions import ROLLOUTS
from wmdistill.errors import InputError
from wmdistill.evaluation.driving import EPISODES_PER_DEVICE, find_episodes, run_episodes
from wmdistill.evaluation.realism.scoring import score_scene
from wmdistill.evaluation.sim_agents import simulate_rollouts
from wmdistill.generation.costs import Collision, Cost, Goal, OnRoad
from wmdistill.generation.scenes import generate_scenes
from wmdistill.models.diffusion.anchors import cluster_anchors
from wmdistill.models.diffusion.model import DiffusionModel
from wmdistill.models.planner import initial_params
from wmdistill.models.student import Student
from wmdistill.models.tokens.model import TokenModel
from wmdistill.models.tokens.vocabulary import build_vocabulary
from wmdistill.models.traffic import TrafficModel
from wmdistill.models.world_model import WorldModel
from wmdistill.scene.agents import Array
from wmdistill.scene.episodes import is_episode
from wmdistill.scene.scene import HORIZON, PRESENT, FeatureKind
from wmdistill.sim.drivers import PolicyDriver
from wmdistill.sim.idm import IdmTraffic, idm_action
from wmdistill.sim.observation import Observation
from wmdistill.sim.traffic import LogReplay
from wmdistill.sim.vehicle import Action
from wmdistill.training.diffusion_job import diffusion_stage
from wmdistill.training.distillation_job import policy_stages, world_stage
from wmdistill.training.experiment import Experiment
from wmdistill.training.flops import matrix_flops
from wmdistill.training.loop import Stage
from wmdistill.training.samples import training_pool, training_scene
from wmdistill.training.token_job import cloning_stage, fine_tuning_stage

_CPU_MATRICES, _MATRICES = (512, 1024, 2048), (4096, 8192)
_SCENES = 512
_REALISM_SCENES, _EVALUATED = 4, 4
_BATCHES = 8  # Of episodes.


class _Onlooker(struct.PyTreeNode):
    """A policy without a network. It reads the whole observation, or the compiler would drop it."""

    period = 1

    def init(self, key: Array) -> Any:
        return ()

    def step(self, carry: Any, observation: Observation, key: Array) -> tuple[Any, Action]:
        everything = sum(jnp.sum(leaf, dtype=jnp.float32) for leaf in jax.tree.leaves(observation))
        acceleration, curvature = idm_action(observation)
        return carry, Action(acceleration + 1e-9 * everything, curvature)


class _Bench:
    """One experiment's mesh, with some scenes on it."""

    def __init__(self, config: Experiment, data: Data, seconds: float) -> None:
        self.config, self.data, self._seconds = config, data, seconds
        self.mesh = sharding.training_mesh(config.common_batch, config.machine)
        split = data.splits.get("train") or next(iter(data.splits.values()))
        start = time.perf_counter()
        self.scenes = index_scenes(split, np.arange(min(len(split), _SCENES)), training_scene)
        self.indexing = len(self.scenes) / (time.perf_counter() - start)
        self.whole = training_pool(self.scenes)
        self._pools = sharding.one_each(dict.fromkeys(range(self.mesh.size), self.whole), self.mesh)
        self.few = [split[at] for at in range(min(len(split), _REALISM_SCENES))]
        self.matmul = functools.cache(self._matmul)

    def rate(self, work: float, run: Callable[[], Any]) -> int:
        jax.block_until_ready(run())
        start, runs = time.perf_counter(), 0
        while runs < 2 or time.perf_counter() - start < self._seconds:
            jax.block_until_ready(run())
            runs += 1
        return round(work * runs / (time.perf_counter() - start))

    def first_params(self, stage: Stage) -> Any:
        learner = stage.learner(self.mesh, self.config.machine)
        return jax.device_get(learner.initial_state(stage.make_params).params)

    def _matmul(self, dtype: str) -> int:
        """Operations a second, at the best size: a CPU's cache can favour a smaller one."""
        sizes = _CPU_MATRICES if sharding.on_cpu() else _MATRICES
        return max(self._product(size, dtype) for size in sizes)

    def _product(self, size: int, dtype: str) -> int:
        mesh = self.mesh
        square = np.random.default_rng(0).random((size, size), np.float32).astype(jnp.dtype(dtype))
        rows = jax.device_put(np.tile(square, (mesh.size, 1)), sharding.batched(mesh))
        multiply = sharding.map_batch(lambda right, left: left @ right, mesh, shared=1)
        right = sharding.replicate(square, mesh)
        return self.rate(2 * size**3 * mesh.size, lambda: multiply(right, rows))

    def training(self, name: str, unit: str, stage: Stage) -> dict[str, float]:
        """States a second, and the rate of its matrix products as a share of one large one's."""
        learner = stage.learner(self.mesh, self.config.machine)
        state = learner.initial_state(stage.make_params)
        objective, key_data = sharding.replicate(stage.inputs, self.mesh)
        traced = learner.round.trace(state, objective, self._pools, key_data)
        compiled = traced.lower().compile()

        def run() -> Any:
            nonlocal state
            state, report = compiled(state, objective, self._pools, key_data)
            return report

        states = stage.optimiser.batch_size * objective.updates * stage.example_size
        rate = self.rate(states, run)
        share = rate / states * matrix_flops(traced) / self.matmul(stage.network.dtype)
        return {f"{name}_{unit}_per_s": rate, f"{name}_matmul_share": round(share, 3)}

    def simulating(self, model: TrafficModel) -> int:
        agents = sum(scene.tracks.valid[:, PRESENT].sum() for scene in self.few)
        return self.rate(
            ROLLOUTS * HORIZON * agents, lambda: list(simulate_rollouts(self.few, model))
        )


def measure_speeds(
    config: Experiment, data: Data, seconds: float, training_only: bool = False
) -> dict[str, Any]:
    """Of the experiment's own job."""
    bench = _Bench(config, data, seconds)
    speeds = {
        "distillation": _distillation_speeds,
        "tokens": _token_speeds,
        "diffusion": _diffusion_speeds,
    }
    parts = speeds[config.job](bench)  # Those of training, and then the rest.
    return {
        "matmul_gflops": round(bench.matmul("float32") / 1e9),
        **next(parts),
        **({} if training_only else next(parts)),
        "index_scenes_per_s": round(bench.indexing, 1),
        "scenes": len(bench.scenes),
        "devices": f"{bench.mesh.size} x {jax.devices()[0].device_kind}",
    }


def _token_speeds(bench: _Bench) -> Iterator[dict[str, float]]:
    config, logs = bench.config.tokens, (scene.tracks for scene in bench.few)
    vocabulary = build_vocabulary(logs, config.network.tokens, config.disk_radius, 0)
    cloning = cloning_stage(config, vocabulary, 0)
    model = TokenModel(bench.first_params(cloning), config.network)
    yield {
        **bench.training("clone", "tokens", cloning),
        **bench.training("fine_tune", "tokens", fine_tuning_stage(config, model, 0)),
    }
    yield {"simulate_steps_per_s": bench.simulating(model)}


def _diffusion_speeds(bench: _Bench) -> Iterator[dict[str, float]]:
    """A sample is 8 s of 32 agents, from a scene in memory to a scene in memory."""
    config, logs = bench.config.diffusion, (scene.tracks for scene in bench.few)
    stage = diffusion_stage(config, cluster_anchors(logs, config.network.modes, 0), 0)
    model = DiffusionModel(bench.first_params(stage), config.network)
    busiest = max(bench.few, key=lambda scene: scene.tracks.valid[:, PRESENT].sum())

    def milliseconds(*costs: Cost) -> int:
        return round(1e9 / bench.rate(1e6, lambda: [*generate_scenes(model, [busiest], costs)]))

    yield bench.training("fit", "agent_seconds", stage)
    yield {
        "simulate_steps_per_s": bench.simulating(model),
        "sample_ms": milliseconds(),
        "guided_sample_ms": milliseconds(Goal(mode=1), Collision(), OnRoad()),
    }


def _distillation_speeds(bench: _Bench) -> Iterator[dict[str, float]]:
    config, mesh, key = bench.config, bench.mesh, jax.random.key(0)
    pool = sharding.replicate(bench.whole.pool, mesh)
    if not len(cars := find_episodes([s.indexed for s in bench.scenes]).car):
        raise InputError(f"{bench.data.name} has no episodes to time")
    batch = sharding.widened(EPISODES_PER_DEVICE) * mesh.size
    count = batch * min(-(-len(cars) // batch), _BATCHES)
    cars = np.resize(np.random.default_rng(0).permutation(cars), count)
    student = Student(initial_params(config.policy.network, False, key), config.policy.network)
    network = config.world_model.network
    teacher = WorldModel(initial_params(network, True, key), network)

    def driving(policy: Any, traffic: Any) -> int:
        parts = mesh, pool, cars, PolicyDriver(policy), traffic
        return bench.rate(len(cars) * HORIZON, lambda: run_episodes(*parts, brief=False))

    def stages(traffic: Any) -> list[Stage]:
        settings = dataclasses.replace(config.distillation, traffic=traffic)
        variant = dataclasses.replace(config, distillation=settings, baselines="cloned")
        return policy_stages(variant, teacher, teacher, 0)

    yield {
        **bench.training("distill", "steps", stages("log")[-1]),
        **bench.training("distill_world", "steps", stages("world_model")[-1]),
        **bench.training("clone", "examples", stages("log")[0]),
        **bench.training("fit", "examples", world_stage(config, 0)),
    }
    coasting = zip(bench.few, simulate_rollouts(bench.few, "constant"), strict=True)
    scorable = [
        (scene, rollouts, 2025, scene.tracks.id[is_episode(scene.tracks)][:_EVALUATED])
        for scene, (_, rollouts) in coasting
        if is_episode(scene.tracks).any() and FeatureKind.ROAD_EDGE in scene.road_map.kind
    ]
    yield {
        "sim_steps_per_s": driving(_Onlooker(), LogReplay(pool.log)),
        "evaluate_steps_per_s": driving(student, LogReplay(pool.log)),
        "evaluate_idm_steps_per_s": driving(student, IdmTraffic.among_logged(pool)),
        "simulate_steps_per_s": bench.simulating(teacher),
        "score_scenes_per_s": bench.rate(
            len(scorable), lambda: [score_scene(*j) for j in scorable]
        ),
        "student_parameters": sum(leaf.size for leaf in jax.tree.leaves(student.params)),
    }
