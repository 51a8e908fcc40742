"""A pool of scenes together with the moments in it that training may start from."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from wmdistill.errors import InputError
from wmdistill.scene import ragged
from wmdistill.scene.agents import Array
from wmdistill.scene.pool import IndexedScene, Pool, join_scenes
from wmdistill.scene.scene import STEPS
from wmdistill.training.recovery import ACTION_STEPS

_MIN_ROLLOUT = 30  # Steps of log that a rollout must have ahead of it.
_ON_ROUTE, _OFF_ROUTE = 1.5, 2.5  # m from its centre line
_SETTLING = 3  # Steps that a track must have behind it, for its rates to mean something.
_RESTING_STRIDE = 16  # Agents that never move are many and alike: one step in this many is kept.


class Samples(NamedTuple):
    """Rows from K sources, one source after another."""

    rows: Array  # [N, columns], padded
    first: Array  # [K]
    count: Array  # [K]
    share: Array  # [K], of the draws

    @classmethod
    def of(cls, tables: list[np.ndarray], sources: np.ndarray, weights: np.ndarray) -> "Samples":
        count = np.bincount(sources, [len(table) for table in tables], len(weights)).astype("i4")
        share = (weights * (count > 0)).astype(np.float32)
        rows = ragged.concatenate(tables).astype(np.int32)
        return cls(rows, ragged.starts(count), count, share / share.sum())

    def draw(self, key: Array) -> Array:
        which, where = jax.random.bits(key, (2,))
        source = (which / 2.0**32 > self.share.cumsum()[:-1]).sum()
        return self.rows[self.first[source] + where % self.count[source].astype(where.dtype)]


class TrainingPool(NamedTuple):
    pool: Pool
    agent_steps: Samples  # (scene, agent, step), for the world model
    car_steps: Samples  # (car, step), for cloning
    rollout_starts: Samples  # (car, step), for distillation
    last_lesson: Array  # For each car, the last step that a policy is to learn from.


def training_pool(
    groups: Sequence[Sequence[IndexedScene]], weights: Sequence[float] = (1.0,)
) -> TrainingPool:
    """Each group of scenes gives a share of the examples in proportion to its weight."""
    scenes = [scene for group in groups for scene in group]
    sources = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    agent_steps: list[np.ndarray] = []
    car_steps: list[np.ndarray] = []
    rollout_starts: list[np.ndarray] = []
    last_lessons = [_last_lessons(scene) for scene in scenes]
    steps = np.arange(STEPS)[:, None]
    first_cars = ragged.starts([len(scene.cars) for scene in scenes])
    for row, (scene, first_car) in enumerate(zip(scenes, first_cars, strict=True)):
        run_end = scene.log.run_end
        settled = (run_end == np.roll(run_end, _SETTLING, axis=0)) & (steps >= _SETTLING)
        left = np.where(settled, run_end - steps, 0)
        moves = (np.abs(scene.log.agents.speed) > 0.5).any(axis=0)
        step, agent = np.nonzero((left >= ACTION_STEPS) & (moves | (steps % _RESTING_STRIDE == 4)))
        agent_steps.append(np.column_stack([np.full_like(step, row), agent, step]))
        for table, needed in ((car_steps, ACTION_STEPS), (rollout_starts, _MIN_ROLLOUT)):
            step, car = np.nonzero((left[:, scene.cars] >= needed) & (steps <= last_lessons[row]))
            table.append(np.column_stack([first_car + car, step]))
    if not sum(map(len, rollout_starts)):
        raise InputError(
            f"nothing to train on: in {len(scenes)} scenes, no moving vehicle is logged for "
            f"{_MIN_ROLLOUT / 10:.0f} s. Test splits hold only history."
        )
    for_fitting, for_cloning, starts = (
        Samples.of(tables, sources, np.array(weights))
        for tables in (agent_steps, car_steps, rollout_starts)
    )
    last_lesson = ragged.concatenate(last_lessons)
    return TrainingPool(join_scenes(scenes), for_fitting, for_cloning, starts, last_lesson)


def _last_lessons(scene: IndexedScene) -> np.ndarray:
    """A car that turns off into an unmapped drive has a goal that its route cannot show.

    A policy that learned from it would leave the road at random.
    """
    cars, routes = scene.log.agents.take((slice(None), scene.cars)), scene.routes
    dx, dy = cars.x[..., None] - routes.x, cars.y[..., None] - routes.y
    nearest = (dx * dx + dy * dy).argmin(axis=-1)[..., None]
    aside = np.abs(np.take_along_axis(dy * routes.cos - dx * routes.sin, nearest, -1)[..., 0])
    steps = np.arange(STEPS)[:, None]
    ends_aside = aside[(steps * cars.valid).argmax(axis=0), np.arange(len(scene.cars))]
    last_on_route = (steps * (cars.valid & (aside < _ON_ROUTE))).max(axis=0)
    leaves = routes.valid & (ends_aside > _OFF_ROUTE)
    return np.where(leaves, last_on_route - _MIN_ROLLOUT, STEPS).astype(np.int32)
