"""Small scenes and networks that several test files use."""

import functools
from collections import Counter
from pathlib import Path

import jax
import numpy as np

from wmdistill import sharding
from wmdistill.data.discovery import find_inputs
from wmdistill.data.generated import roads
from wmdistill.data.generated.scenes import GeneratedScenes
from wmdistill.data.jobs import jobs_of, run_job
from wmdistill.errors import InputError
from wmdistill.evaluation.benchmark import Course, Trial, run_trials
from wmdistill.models.diffusion import model as diffusion
from wmdistill.models.diffusion.anchors import cluster_anchors
from wmdistill.models.diffusion.network import DiffusionNetworkConfig
from wmdistill.models.planner import initial_params
from wmdistill.models.student import Student
from wmdistill.models.tokens.model import TokenModel, blank_params
from wmdistill.models.tokens.network import TokenNetworkConfig
from wmdistill.models.tokens.vocabulary import build_vocabulary
from wmdistill.models.world_model import WorldModel
from wmdistill.nn.encoder import NetworkConfig
from wmdistill.scene.building import make_scene
from wmdistill.scene.pool import index_scene, join_scenes
from wmdistill.scene.scene import DT, STEPS
from wmdistill.training.samples import training_pool, training_scene

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "docs" / "example"
STORED = ROOT / "tests" / "stored" / "1"
TINY = NetworkConfig(width=32, blocks=1, agent_width=16, map_width=16, heads=2)
MICRO = TokenNetworkConfig(
    tokens=256,
    width=16,
    heads=2,
    head_width=4,
    relation_width=8,
    frequencies=2,
    road_layers=1,
    motion_layers=2,
    look_back=3,
    map_neighbours=8,
    agent_neighbours=4,
)
MICRO_DIFFUSION = DiffusionNetworkConfig(
    width=8,
    heads=2,
    head_width=4,
    relation_width=4,
    frequencies=0,
    road_layers=0,
    map_neighbours=8,
    agent_neighbours=2,
    denoiser_layers=1,
    modes=3,
    sampler_steps=2,
    plan_seconds=2,
)
TIMES = DT * np.arange(STEPS)
LANE_WIDTH = 3.5
WITHOUT_TFDS = (
    "import sys; sys.modules.update(tensorflow_datasets=None, grain=None, array_record=None);"
    "from wmdistill.cli.main import main; main()"
)


@functools.cache
def generated(count):
    return list(GeneratedScenes(count, seed=7))


def straight_road(lanes=2):
    """Lane centres at y = 0, 3.5, ..., from x = 0 to 400, with an edge at y = -2.25."""
    return roads.highway(roads.curve(np.zeros(400)), lanes, LANE_WIDTH, 0.5, 15.0).builder


def track(x, y=0.0):
    return np.stack(np.broadcast_arrays(x, y, TIMES)[:2], axis=-1).astype(float)


def scene_of(*tracks, **options):
    options.setdefault("road_map", straight_road())
    return make_scene("test", np.stack(tracks), **options)


def drive(scenes, *trial, **options):
    indexed = [index_scene(scene) for scene in scenes]
    course = Course(indexed, join_scenes(indexed), False, sharding.local_mesh(1), for_idm=True)
    return run_trials([course], {"": Trial(*trial, **options)}, dict)[""]


def pool_of(*scenes, cars=None):
    return training_pool([training_scene(scene, cars) for scene in scenes])


def fitted(learner, objective, data, params, rounds=1):
    """The state after some rounds, and the last one's report."""
    state = learner.initial_state(jax.tree_util.Partial(lambda given: given, params))
    data = sharding.one_each(dict.fromkeys(range(learner.mesh.size), data), learner.mesh)
    inputs = sharding.replicate((objective, jax.random.key_data(jax.random.key(1))), learner.mesh)
    for _ in range(rounds):
        state, report = learner.round(state, inputs[0], data, inputs[1])
    return state, report


@functools.cache
def untrained(kind):
    """With its head scaled up, so that what it sees shows in what it does."""
    params = initial_params(TINY, kind is WorldModel, jax.random.key(0))
    params["head"] = jax.tree.map(lambda array: 4 * array, params["head"])
    return kind(params, TINY)


@functools.cache
def token_model(config=MICRO):
    """Untrained, with all its weights stirred, so that what it sees shows in what it does."""
    vocabulary = build_vocabulary([scene.tracks for scene in generated(5)], config.tokens, 0.1, 0)
    return TokenModel(_stirred(blank_params(config), 0.2) | {"vocabulary": vocabulary}, config)


@functools.cache
def diffusion_model(stir=0.2):
    """The same. With little stir its agents coast, and only guidance moves them."""
    anchors = cluster_anchors([scene.tracks for scene in generated(5)], MICRO_DIFFUSION.modes, 0)
    params = _stirred(diffusion.blank_params(MICRO_DIFFUSION), stir)
    return diffusion.DiffusionModel(params | {"anchors": anchors}, MICRO_DIFFUSION)


def _stirred(blanks, spread):
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda blank: rng.normal(0, spread, blank.shape).astype(np.float32), blanks)


def student():
    return untrained(Student)


def assert_trees_close(a, b, atol=0.0, rtol=0.0):
    def compare(path, one, other):
        np.testing.assert_allclose(
            np.asarray(one, float), np.asarray(other, float), rtol, atol, err_msg=str(path)
        )

    jax.tree.map_with_path(compare, a, b)


def read_logs(path, map_path=None):
    """The scenes that `prepare` would store, without its worker processes."""
    scenes = []
    for found in find_inputs(path, map_path)[0]:
        for job in jobs_of(found, Counter()):
            scenes.append(run_job(job.work).scene)
            if isinstance(scenes[-1], InputError):
                raise scenes[-1]
    return scenes


def assert_same_tracks(scene, other, atol=1e-3):
    def in_world(own):
        valid = own.tracks.valid[..., None]
        return own.tracks.position + own.origin * valid, own.tracks.velocity, own.tracks.size

    np.testing.assert_array_equal(scene.tracks.valid, other.tracks.valid)
    np.testing.assert_array_equal(scene.tracks.kind, other.tracks.kind)
    assert_trees_close(in_world(scene), in_world(other), atol)
    assert np.abs(np.sin((scene.tracks.heading - other.tracks.heading) / 2)).max() < atol
