"""Drives a few episodes again, and keeps all that there was to see."""

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wmdistill import sharding
from wmdistill.errors import InputError
from wmdistill.evaluation.benchmark import Trial
from wmdistill.evaluation.driving import begin_episode, find_episodes
from wmdistill.evaluation.summary import Result
from wmdistill.models.planner import unflatten
from wmdistill.models.student import Student
from wmdistill.scene import geometry
from wmdistill.scene.agents import Array
from wmdistill.scene.episodes import is_episode
from wmdistill.scene.gathering import take
from wmdistill.scene.pool import Pool, index_scene, join_scenes
from wmdistill.scene.ragged import unstacked
from wmdistill.scene.scene import HORIZON, Scene
from wmdistill.sim.anchors import ANCHOR_STEPS, logged_anchor
from wmdistill.sim.contacts import Watchlist, check_contacts
from wmdistill.sim.drivers import Driver
from wmdistill.sim.protocols import Teacher, Traffic
from wmdistill.sim.rollout import Transition, rollout

SHOWN = 6  # Episodes in a report, unless it is set otherwise.


class Replay(NamedTuple):
    """The state before each step [80], and what was planned in it."""

    poses: Array  # [80, A, 3]: x and y from the scene's origin, and heading; NaN where absent
    signals: Array  # [80, G]
    failed: Array  # [80], by the end of that step
    # In the car's frame. `hypotheses` [80, M, 6, 4] are x, y and their scales, with `odds` [80, M];
    # the teacher's `plan` is [80, 6, 2], and its `anchor` [80, 2].
    plans: dict[str, Array]


def worst_episodes(result: Result, count: int) -> list[list[Any]]:
    """Scene and track ids. Failures come first, a car's own before others', and then by ADE."""
    outcome, episodes = result.outcome, result.episodes
    blame = outcome.failed * (2 - (outcome.struck_from_behind & outcome.collision))
    order = np.lexsort((-outcome.ade, -blame, result.log_failed))[:count]
    return [[str(episodes.scenario_id[at]), int(episodes.track_id[at])] for at in order]


def with_scenes(
    splits: Iterable[Sequence[Scene]], episodes: Sequence[Sequence[Any]]
) -> list[tuple[Scene, int]]:
    """Pairs of a scene's id and a track's, with the first scene that has that episode."""
    wanted, found, seen = [(name, track) for name, track in episodes], dict[Any, Scene](), []
    for scene in itertools.chain(*splits):
        if any(scene.id == name for name, _ in wanted):
            seen = scene.tracks.id[is_episode(scene.tracks) & scene.is_subject].tolist()
            found = {(scene.id, track): scene for track in seen} | found
            if all(pair in found for pair in wanted):
                return [(found[pair], pair[1]) for pair in wanted]
    name, track = next(pair for pair in wanted if pair not in found)
    raise InputError(f"track {track} is no episode of scene {name}, which has {seen}")


def replay_episodes(
    wanted: Sequence[tuple[Scene, int]], trials: Mapping[str, Trial], teacher: Teacher | None = None
) -> list[dict[str, Replay]]:
    """For each scene and track id, each trial's drive."""
    indexed = [index_scene(scene) for scene, _ in wanted]
    pool, episodes = join_scenes(indexed), find_episodes(indexed)
    owners = pool.cars.scene[episodes.car]
    chosen = [
        np.flatnonzero((owners == row) & (episodes.track_id == track_id))[0]
        for row, (_, track_id) in enumerate(wanted)
    ]
    entries, mesh = (episodes.car[chosen], episodes.tags()[chosen]), sharding.local_mesh(1)
    replays = []
    for trial in trials.values():
        key = jax.random.key(trial.seed)
        shared = pool, trial.driver_in(pool), trial.traffic_in(pool), teacher, key
        function = _replayer(trial.displaced)
        replays.append(sharding.map_entries(function, mesh, shared, entries, brief=True))
    # JAX would sort the names.
    return [dict(zip(trials, own, strict=True)) for own in unstacked(replays)]


@functools.cache
def _replayer(displaced: bool) -> Callable[..., Replay]:
    def replay(
        pool: Pool, driver: Driver, traffic: Traffic, teacher: Teacher | None, *entry: Array
    ) -> Any:
        key, car, tag = entry
        episode, key = begin_episode(pool, car, jax.random.fold_in(key, tag), displaced)

        def record(watchlist: Watchlist, step: Transition) -> tuple[Watchlist, Replay]:
            seat, (agents, signals), plans = step.seat, step.before, dict[str, Array]()
            watchlist, contacts = check_contacts(
                pool.roads, seat.scene, step.after.agents, seat.agent, step.moved, watchlist
            )
            if isinstance(policy := getattr(driver, "policy", None), Student):
                location, log_scale, logit = policy.hypotheses(seat.observation)
                parts = *unflatten(location).plan[:2], *unflatten(jnp.exp(log_scale)).plan[:2]
                plans |= {"hypotheses": jnp.stack(parts, axis=-1), "odds": jax.nn.softmax(logit)}
            if teacher is not None:
                anchor = logged_anchor(
                    pool.log, seat.scene, seat.agent, seat.step, ANCHOR_STEPS, seat.car
                )
                plan = jnp.broadcast_arrays(*teacher.plan(seat.observation, anchor).plan[:2])
                plans |= {"plan": jnp.stack(plan, axis=-1), "anchor": jnp.stack(anchor[:2])}
            poses = jnp.stack([agents.x, agents.y, agents.heading], axis=-1)
            shown = agents.valid & (jnp.abs(agents.z - seat.car.z) < 4 * geometry.LEVEL_HEIGHT)
            poses = jnp.where(shown[:, None], poses, jnp.nan)
            return watchlist, Replay(poses, signals, contacts.collision | contacts.off_road, plans)

        watchlist = Watchlist.of(episode.history)
        kept = rollout(pool.roads, episode, driver, traffic, HORIZON, key, record, watchlist)
        return take(kept, 0)

    return replay
