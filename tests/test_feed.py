"""Which scenes reach training, and how often."""

import contextlib

import jax
import numpy as np
import pytest

from tests.helpers import TIMES, scene_of, track
from wmdistill import sharding
from wmdistill.data.loading import open_data
from wmdistill.training.corpus import Corpus
from wmdistill.training.experiment import DataConfig
from wmdistill.training.feed import Feed


def marked(speeds):
    """Each scene is known by its one car's speed."""
    return [scene_of(track(30 + speed * TIMES)) for speed in speeds]


def speeds_drawn(corpus, pool_scenes, rounds):
    keys, drawn = jax.random.split(jax.random.key(0), 2000), []
    with contextlib.closing(Feed(corpus.sources, pool_scenes, 0, sharding.make_mesh(1))) as feed:
        for round in range(rounds):
            data = feed.pool(round, rounds)
            scene, agent, step = jax.vmap(data.agent_steps.draw)(keys).T
            drawn.append(data.pool.log.state(scene, agent, step).speed)
    return np.concatenate(drawn).round()


def test_pools_take_turns_and_no_held_out_scene_is_trained_on():
    data = open_data({"train": marked(range(5, 15)), "validation": marked([20])})
    corpus = Corpus(DataConfig(tuning_share=0.2), [data], None)
    tuning = {round(float(scene.log.agents.speed[5, 0])) for scene in corpus._tuning_scenes}
    assert len(tuning) == 2
    assert set(speeds_drawn(corpus, pool_scenes=3, rounds=3)) == set(range(5, 15)) - tuning


@pytest.mark.parametrize(("weights", "share"), [(None, 0.75), ([1, 4], 0.2)])
def test_data_sets_mix_by_weight_or_else_by_size(weights, share):
    data = [open_data({"train": marked(speeds)}) for speeds in ([5, 6, 7], [20])]
    drawn = speeds_drawn(Corpus(DataConfig(), data, weights), pool_scenes=8, rounds=1)
    assert (drawn < 10).mean() == pytest.approx(share, abs=0.03)
