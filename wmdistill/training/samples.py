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
_SETTLING = 3  # Steps that a track must have behind it, for its rates to mean something.
_RESTING_STRIDE = 16  # Agents that never move are many and alike: one step in this many is kept.


class Samples(NamedTuple):
    rows: Array  # [N, columns], padded
    count: Array

    def draw(self, key: Array) -> Array:
        return self.rows[jax.random.randint(key, (), 0, self.count)]


class TrainingPool(NamedTuple):
    pool: Pool
    agent_steps: Samples  # (scene, agent, step), for the world model
    car_steps: Samples  # (car, step), for cloning
    rollout_starts: Samples  # (car, step), for distillation


def training_pool(scenes: Sequence[IndexedScene]) -> TrainingPool:
    agent_steps, car_steps, rollout_starts = [], [], []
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
            step, car = np.nonzero(left[:, scene.cars] >= needed)
            table.append(np.column_stack([first_car + car, step]))
    if not sum(map(len, rollout_starts)):
        raise InputError(
            f"nothing to train on: in {len(scenes)} scenes, no moving vehicle is logged for "
            f"{_MIN_ROLLOUT / 10:.0f} s. Test splits hold only history."
        )
    samples = (
        Samples(ragged.concatenate(tables).astype(np.int32), np.int32(sum(map(len, tables))))
        for tables in (agent_steps, car_steps, rollout_starts)
    )
    return TrainingPool(join_scenes(scenes), *samples)
