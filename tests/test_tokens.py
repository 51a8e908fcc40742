"""The token model: its vocabulary, its sequences, and what its logits may depend on."""

import functools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.helpers import MICRO, TIMES, drive, generated, scene_of, student, token_model, track
from tests.test_invariance import JUNCTION, moved, with_scrambled_future
from wmdistill import sharding
from wmdistill.models.tokens.model import blank_params
from wmdistill.models.tokens.network import NANO, TINY, Memory
from wmdistill.models.tokens.sequences import (
    Clip,
    closest_among_top,
    driven_sequence,
    logged_sequence,
)
from wmdistill.models.tokens.traffic import _rearranged
from wmdistill.models.tokens.vocabulary import build_vocabulary, corner_distance
from wmdistill.scene import geometry
from wmdistill.scene.pool import index_scene, join_scenes
from wmdistill.scene.scene import PRESENT, SignalState
from wmdistill.training.token_recovery import nudged

quick = functools.partial(jax.jit, compiler_options=sharding.compiler_options(brief=True))
FOCUS = np.flatnonzero(JUNCTION.tracks.valid.all(axis=1))[0]
TWINS = join_scenes(
    [
        index_scene(scene, [])
        for scene in (
            JUNCTION,
            with_scrambled_future(JUNCTION),
            moved(JUNCTION, 2.0, [300, -70, 0]),
        )
    ]
)


@quick
def clip_of(pool, scene, focus=FOCUS):
    return Clip.of(pool, scene, jnp.array(PRESENT), focus, 16, 16, 1024)


@quick
def whole_pass(model, clip):
    sequence = logged_sequence(model.vocabulary, clip)
    return sequence, model.whole(clip.street, sequence.frames, clip.signals)[0]


def misses(sequence, clip):
    reached, goal = sequence.reached, clip.future
    return np.hypot(reached.x - goal.x, reached.y - goal.y) * sequence.known


def test_the_sizes_are_as_named():
    def millions(config):
        weights = blank_params(config) | {"vocabulary": ()}
        return round(sum(leaf.size for leaf in jax.tree.leaves(weights)) / 1e6)

    assert (millions(NANO), millions(TINY)) == (1, 7)


def test_bfloat16_keeps_logits_in_float32_and_the_cache_in_one_type():
    model = token_model().replace(config=replace(MICRO, dtype="bfloat16"))
    choose = functools.partial(closest_among_top, 4)
    clip = clip_of(TWINS, 0)
    assert jax.eval_shape(whole_pass, model, clip)[1].dtype == np.float32
    driven = jax.eval_shape(functools.partial(driven_sequence, choose=choose), model, clip)
    assert driven.targets.shape == (16, 16)


def test_the_distance_is_the_mean_over_corners():
    half = np.array([2.4, 1.0])
    assert corner_distance(half, 3.0, 4.0, 0.0, 0.0) == pytest.approx(5)
    assert corner_distance(half, 0.0, 0.0, -2.0, 0.0) == pytest.approx(2 * 2.6)  # Half a turn.


def test_k_disks_finds_each_motion_once_after_the_standstill():
    scene = scene_of(*(track(speed * TIMES, 4 * speed) for speed in (2.0, 2.02, 6.0)))
    vocabulary = build_vocabulary([scene.tracks], 8, 0.05, 0)
    assert vocabulary.shape == (3, 8, 5, 3)
    assert not vocabulary[:, 0].any()
    assert sorted(vocabulary[0, 1:3, -1, 0]) == pytest.approx([1.005, 3.0], abs=1e-3)
    assert len(np.unique(vocabulary[0], axis=0)) == 8


def test_rolling_matching_does_not_add_errors_up():
    """Every token is 0.2 m too long or too short."""
    vocabulary = np.zeros((3, 3, 5, 3), np.float32)
    vocabulary[:, 1:, :, 0] = np.outer([4.8, 5.2], np.arange(1, 6) / 5)
    clip = clip_of(join_scenes([index_scene(scene_of(track(30 + 10.1 * TIMES)), [])]), 0, 0)
    sequence = logged_sequence(jnp.asarray(vocabulary), clip)
    assert sequence.known.sum() == 16
    assert 0.1 < misses(sequence, clip).max() < 0.201


def test_a_cached_rollout_has_the_logits_of_a_whole_pass():
    @quick
    def one_by_one(model, clip, frames):
        reading = model.read(clip.street)

        def step(memory, inputs):
            return model.step(reading, memory, *inputs)[::-1]

        return jax.lax.scan(step, Memory.empty(MICRO, frames), (frames, clip.signals))[1]

    sequence, logits = whole_pass(token_model(), clip := clip_of(TWINS, 0))
    valid = np.asarray(sequence.frames.valid)
    assert valid.sum() > 60
    cached = one_by_one(token_model(), clip, sequence.frames)
    np.testing.assert_allclose(cached[valid], logits[valid], atol=1e-3)


def test_logits_depend_on_no_later_step_and_on_no_frame_of_reference():
    (sequence, true), (_, false), (_, turned) = (
        whole_pass(token_model(), clip_of(TWINS, scene)) for scene in range(3)
    )
    np.testing.assert_array_equal(true[:2], false[:2])
    assert np.abs(true[2] - false[2]).max() > 0.1
    there = np.asarray(sequence.frames.valid[1])
    assert np.median(np.abs(turned[1] - true[1])[there].max(axis=-1)) < 0.01


def test_a_signal_counts_from_the_step_at_which_it_changes():
    clip = clip_of(TWINS, 0)
    red, green = (jnp.full_like(clip.signals, s) for s in (SignalState.STOP, SignalState.GO))
    _, held = whole_pass(token_model(), clip._replace(signals=red))
    _, live = whole_pass(token_model(), clip._replace(signals=red.at[4:].set(green[4:])))
    np.testing.assert_array_equal(held[:4], live[:4])
    assert np.abs(held[4] - live[4]).max() > 1e-3


def test_cat_k_executes_the_closest_of_the_likeliest():
    logits, distance = jnp.array([[3.0, 2, 1, 0]]), jnp.array([[4.0, 2, 3, 0]])
    assert [int(closest_among_top(k, logits, distance, 0)[0]) for k in (1, 3, 9)] == [0, 1, 3]
    assert closest_among_top(3, logits, 0 * distance, 0) == 0


def test_cat_k_is_cloning_with_all_tokens_and_aims_from_where_it_is_with_one():
    @quick
    def driven(model, clip, everything):
        def choose(*inputs):
            return jnp.where(everything, *(closest_among_top(k, *inputs) for k in (9999, 1)))

        return driven_sequence(model, clip, choose)

    model, clip = token_model(), clip_of(TWINS, 0)
    logged, _ = whole_pass(model, clip)
    same, greedy = driven(model, clip, True), driven(model, clip, False)
    whole = np.asarray(logged.known).all(axis=0)
    np.testing.assert_array_equal(same.targets[:, whole], logged.targets[:, whole])
    assert misses(greedy, clip).max() > 2 * misses(logged, clip).max()

    frames, goal = greedy.frames.take(slice(1, None)), clip.future
    x, y = geometry.to_local(frames, goal.x, goal.y)
    ends = model.vocabulary[0, :, -1]
    off = np.hypot(ends[:, 0] - x[..., None], ends[:, 1] - y[..., None])
    cars = np.asarray(greedy.known & (frames.kind == 1))
    targeted, of_log = (
        np.take_along_axis(off, np.asarray(own.targets)[..., None], -1)[cars].mean()
        for own in (greedy, logged)
    )
    assert targeted < of_log - 0.1


def test_nudged_vehicles_aim_back_toward_their_log():
    scene = scene_of(track(30 + 10 * TIMES), track(20 + 0 * TIMES, 3.5))
    clip = clip_of(join_scenes([index_scene(scene, [])]), 0, 0)
    keys = jax.random.split(jax.random.key(0), 200)
    pushed = quick(jax.vmap(lambda key: nudged(clip, 1.0, key)))(keys)
    error, aimed = pushed.future.y - clip.future.y, pushed.aims.y - clip.future.y
    assert 0.1 < error[..., 0].std() < 0.6
    assert (aimed[:, 1:, 0] ** 2).mean() < (error[:, :-1, 0] ** 2).mean()
    assert not error[..., 1].any()


def test_memory_follows_agents_to_their_new_places():
    memory = Memory.empty(MICRO, clip_of(TWINS, 0).history.take((0, slice(3))))
    frames = memory.frames._replace(valid=~memory.frames.valid)
    memory = Memory(frames, memory.offers + jnp.arange(3)[:, None])
    after = _rearranged(memory, jnp.array([7, 8, 9]), jnp.array([9, 5, 7]))
    assert after.frames.valid[0].tolist() == [True, False, True]
    assert after.offers[0, 0, 0, ::2, 0].tolist() == [2, 0]


def test_a_student_drives_among_token_traffic():
    result = drive(generated(5)[:1], student(), token_model())
    replayed = drive(generated(5)[:1], student())
    np.testing.assert_allclose(result.outcome.x[:, 0], replayed.outcome.x[:, 0], atol=1e-4)
    assert np.abs(result.outcome.x - replayed.outcome.x).max() > 0.01
