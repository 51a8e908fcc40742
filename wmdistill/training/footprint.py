"""What an experiment asks of each device, found by compiling it without running it."""

import collections
import math
import re
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from wmdistill import sharding
from wmdistill.data.indexing import index_scenes
from wmdistill.data.loading import Data
from wmdistill.models.exports import KINDS
from wmdistill.scene.capacity import Capacity, Extents, padded
from wmdistill.training.diffusion_job import diffusion_stage
from wmdistill.training.distillation_job import policy_stages, world_stage
from wmdistill.training.experiment import Experiment
from wmdistill.training.feed import shards_at
from wmdistill.training.loop import Stage
from wmdistill.training.pipeline import completed
from wmdistill.training.samples import sharded_pool, training_scene
from wmdistill.training.token_job import cloning_stage, fine_tuning_stage

_SAMPLE = 64  # Scenes, from which the size of a pool is extrapolated.
_COLLECTIVE = re.compile(
    r"= (?P<shapes>.*?) "
    r"(?P<kind>all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute)"
    r'(?:-start)?\(.*?op_name="(?P<scope>[^"]*)"'
)
_MB = 1e6


def measure_footprint(config: Experiment, data: Data) -> dict[str, Any]:
    """For a streamed run on all the devices that JAX has."""
    config = completed(config, {})
    mesh = sharding.training_mesh(config.common_batch, config.machine)
    pools = _blank_pools(config, data, mesh)
    return {
        "mesh": dict(mesh.shape),
        "stages": {s.name: _stage_footprint(s, config, mesh, pools) for s in _stages(config)},
    }


def _stages(config: Experiment) -> list[Stage]:
    def blank(kind: str) -> Any:
        network = getattr(config, kind).network
        return KINDS[kind].model(KINDS[kind].blank_params(network), network)

    if config.job == "tokens":
        cloning = cloning_stage(config.tokens, blank("tokens").vocabulary, 0)
        return [cloning, fine_tuning_stage(config.tokens, blank("tokens"), 0)]
    if config.job == "diffusion":
        return [diffusion_stage(config.diffusion, blank("diffusion").anchors, 0)]
    traffic = blank(config.distillation.traffic.replace("log", "world_model"))
    return [world_stage(config, 0), *policy_stages(config, blank("world_model"), traffic, 0)]


def _blank(tree: Any, where: NamedSharding, copies: int = 1) -> Any:
    def blank(array: Any) -> jax.ShapeDtypeStruct:
        shape = [n * copies if axis == 0 else n for axis, n in enumerate(np.shape(array))]
        return jax.ShapeDtypeStruct(tuple(shape), jax.dtypes.result_type(array), sharding=where)

    return jax.tree.map(blank, tree)


def _blank_pools(config: Experiment, data: Data, mesh: Mesh) -> Any:
    split, shards = data.split("train"), config.data.shards
    held = max(len(shards_at(place, mesh.size, shards)) for place in range(mesh.size))
    count = math.ceil(held * config.data.pool_scenes / shards)
    positions = np.linspace(0, len(split) - 1, min(count, _SAMPLE)).astype(int)
    scenes = index_scenes(split, positions, training_scene)
    pool, _ = sharded_pool({0: [scenes]}, np.ones(1), shards)
    sample = Extents.of(pool.growing())
    scaled = sample._replace(lengths=sample.lengths * count / len(scenes))
    whole = Capacity(scaled, count).extents(0)
    shapes = jax.eval_shape(lambda: pool.grown(padded(pool.growing(), whole, jax.numpy.pad)))
    return _blank(shapes, sharding.batched(mesh), mesh.size)


def _stage_footprint(stage: Stage, config: Experiment, mesh: Mesh, pools: Any) -> dict[str, Any]:
    learner = stage.learner(mesh, config.machine)
    state = learner.blank_state(stage.make_params)
    objective, key = _blank(stage.inputs, sharding.replicated(mesh))
    compiled = learner.round.lower(state, objective, pools, key).compile()

    def megabytes(tree: Any) -> float:
        shares = ((a.sharding.shard_shape(a.shape), a.dtype) for a in jax.tree.leaves(tree))
        return sum(math.prod(shape) * dtype.itemsize for shape, dtype in shares) / _MB

    memory = {
        "state": megabytes(state),
        "teacher": megabytes(objective),
        "scenes": 2 * megabytes(pools),  # The next pool is loaded while one is in use.
        "working": compiled.memory_analysis().temp_size_in_bytes / _MB,
    }
    return {
        "parameters": sum(leaf.size for leaf in jax.tree.leaves(state.params)),
        "megabytes": memory | {"total": sum(memory.values())},
        "collectives": collectives(compiled.as_text()),
    }


def collectives(program: str) -> dict[str, dict[str, dict[str, float]]]:
    """Their number in a round's compiled text, and the size of their results on one device."""
    found: dict[str, dict[str, Any]] = {"collect": {}, "update": {}, "round": {}}
    for match in _COLLECTIVE.finditer(program):
        place = next((name for name in found if f"/{name}/" in match["scope"]), "round")
        size = sum(
            int(bits) / 8 * math.prod(map(int, filter(None, shape.split(","))))
            for bits, shape in re.findall(r"[a-z]+(\d+)\[([\d,]*)\]", match["shapes"])
        )
        tally = found[place].setdefault(match["kind"], collections.Counter())
        tally.update(count=1, megabytes=size / _MB)
    return found
