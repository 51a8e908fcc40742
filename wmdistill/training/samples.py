"""A pool of scenes together with the moments in it that training may start from."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from wmdistill.errors import InputError
from wmdistill.scene import ragged
from wmdistill.scene.agents import Array
from wmdistill.scene.pool import IndexedScene, Pool, index_scene, join_scenes
from wmdistill.scene.scene import STEPS, Scene
from wmdistill.training.recovery import ACTION_STEPS

_MIN_ROLLOUT = 30  # Steps of log that a rollout must have ahead of it.
_LAST_SUBJECT_START = 25  # Later, a subject's own track has got it out of the trouble.
_ON_ROUTE, _OFF_ROUTE = 1.5, 2.5  # m from its centre line
_SETTLING = 3  # Steps that a track must have behind it, for its rates to mean something.
_RESTING_STRIDE = 16  # Agents that never move are many and alike: one step in this many is kept.


class TrainingScene(NamedTuple):
    """Its tables are those of a `TrainingPool`, numbered as if it were the only scene."""

    indexed: IndexedScene
    agent_steps: np.ndarray
    car_steps: np.ndarray
    rollout_starts: np.ndarray
    last_lesson: np.ndarray

    @property
    def drives(self) -> bool:
        return len(self.rollout_starts) > 0


def training_scene(scene: Scene, cars: np.ndarray | None = None) -> TrainingScene:
    indexed = index_scene(scene, cars)
    steps, run_end, last_lesson = (
        np.arange(STEPS)[:, None],
        indexed.log.run_end,
        _last_lessons(indexed),
    )
    settled = (run_end == np.roll(run_end, _SETTLING, axis=0)) & (steps >= _SETTLING)
    left = np.where(settled & scene.is_subject, run_end - steps, 0)
    moves = (np.abs(indexed.log.agents.speed) > 0.5).any(axis=0)
    step, agent = np.nonzero((left >= ACTION_STEPS) & (moves | (steps % _RESTING_STRIDE == 4)))
    tables = [np.column_stack([np.zeros_like(step), agent, step])]
    for needed in (ACTION_STEPS, _MIN_ROLLOUT):
        tables.append(
            np.argwhere((left[:, indexed.cars] >= needed) & (steps <= last_lesson))[:, ::-1]
        )
    agent_steps, car_steps, starts = (table.astype(np.int32) for table in tables)
    if scene.subjects:
        starts = starts[starts[:, 1] <= _LAST_SUBJECT_START]
    return TrainingScene(indexed, agent_steps, car_steps, starts, last_lesson)


class Samples(NamedTuple):
    """Rows of S shards, each from K sources, one group after another."""

    rows: Array  # [N, columns], padded
    first: Array  # [S, K]
    count: Array  # [S, K]
    share: Array  # [S, K], of a shard's draws

    @classmethod
    def of(
        cls, tables: list[np.ndarray], groups: np.ndarray, weights: np.ndarray, shards: int
    ) -> Samples:
        sizes = [len(table) for table in tables]
        flat = np.bincount(groups, sizes, shards * len(weights)).astype(np.int32)
        first, count = ragged.starts(flat).reshape(shards, -1), flat.reshape(shards, -1)
        share = (weights * (count > 0)).astype(np.float32)
        share /= np.maximum(share.sum(axis=1, keepdims=True), 1e-30)
        return cls(ragged.concatenate(tables), first, count, share)

    def of_shard(self, shard: Array) -> Samples:
        return Samples(self.rows, *(table[shard][None] for table in self[1:]))

    def draw(self, key: Array) -> Array:
        """From the first shard."""
        which, where = jax.random.bits(key, (2,))
        source = (which / 2.0**32 > self.share[0].cumsum()[:-1]).sum()
        count = self.count[0, source].astype(where.dtype)
        return self.rows[self.first[0, source] + where % count]


class TrainingPool(NamedTuple):
    pool: Pool
    last_lesson: Array  # For each car, the last step that a policy is to learn from.
    agent_steps: Samples  # (scene, agent, step), for the world model
    car_steps: Samples  # (car, step), for cloning
    rollout_starts: Samples  # (car, step), for distillation

    def for_entry(self, entry: Array, batch_size: int) -> TrainingPool:
        """With only the shard that feeds this entry of the batch."""
        if (shards := len(self.car_steps.first)) == 1:
            return self
        shard = entry * shards // batch_size
        return TrainingPool(*self[:2], *(samples.of_shard(shard) for samples in self[2:]))

    def growing(self) -> tuple[Any, ...]:
        """The arrays whose lengths depend on the scenes."""
        return *self[:2], *(samples.rows for samples in self[2:])

    def grown(self, arrays: tuple[Any, ...]) -> TrainingPool:
        tables = (old._replace(rows=rows) for old, rows in zip(self[2:], arrays[2:], strict=True))
        return TrainingPool(arrays[0], arrays[1], *tables)


def training_pool(scenes: Sequence[TrainingScene]) -> TrainingPool:
    return sharded_pool({0: [scenes]}, np.ones(1), 1)[0]


def sharded_pool(
    held: Mapping[int, Sequence[Sequence[TrainingScene]]], weights: np.ndarray, shards: int
) -> tuple[TrainingPool, list[str]]:
    """A pool of some of the shards, in order, and its scenes' ids.

    In each shard, each source's scenes give a share of the examples in proportion to its weight.
    """
    scenes: list[TrainingScene] = []
    groups: list[int] = []
    for shard, sources in held.items():
        if not any(scene.drives for own in sources for scene in own):
            raise InputError(
                f"nothing to train on: in {sum(map(len, sources))} scenes, no moving vehicle is "
                f"logged for {_MIN_ROLLOUT / 10:.0f} s. Test splits hold only history."
            )
        for source, own in enumerate(sources):
            scenes += own
            groups += [shard * len(weights) + source] * len(own)

    def samples(name: str, firsts: Sequence[int] | np.ndarray) -> Samples:
        tables = [getattr(scene, name).copy() for scene in scenes]
        for table, first in zip(tables, firsts, strict=True):
            table[:, 0] += first
        return Samples.of(tables, np.array(groups), weights, shards)

    first_cars = ragged.starts([len(scene.indexed.cars) for scene in scenes])
    pool = TrainingPool(
        join_scenes([scene.indexed for scene in scenes]),
        ragged.concatenate([scene.last_lesson for scene in scenes]),
        samples("agent_steps", range(len(scenes))),
        samples("car_steps", first_cars),
        samples("rollout_starts", first_cars),
    )
    return pool, [scene.indexed.id for scene in scenes]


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
