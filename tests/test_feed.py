"""Which scenes reach training, how often, and on which device."""

import contextlib
import json
import os
import shutil
from collections.abc import Sequence

import jax
import numpy as np
import pytest

from tests.helpers import STORED, TIMES, generated, scene_of, track
from wmdistill import sharding
from wmdistill.data.indexing import index_scenes
from wmdistill.data.loading import load_scenes, open_data
from wmdistill.errors import InputError
from wmdistill.training.corpus import Corpus
from wmdistill.training.experiment import DataConfig
from wmdistill.training.feed import Feed, Source

BATCH = 1200
STREAMED = DataConfig(tuning_share=0.2, resident_scenes=0, pool_scenes=4, shards=4)


def marked(speeds):
    """Each scene is named for its one car's speed."""
    return [scene_of(track(30 + speed * TIMES))._replace(id=str(speed)) for speed in speeds]


def hands(sources, config, turns, devices=1):
    with contextlib.closing(Feed(sources, config, 0, sharding.local_mesh(devices))) as feed:
        feed.first()
        return [feed.hand(turn, turns) for turn in range(turns)]


@jax.jit
def draw(data, entries):
    def one(entry):
        key = jax.random.fold_in(jax.random.key(0), entry)
        scene, agent, step = data.for_entry(entry, BATCH).agent_steps.draw(key)
        return data.pool.log.state(scene, agent, step).speed.round()

    return jax.vmap(one)(entries)


def speeds_drawn(hand):
    """For each entry of the batch, from the pool of the device that has it."""
    devices = len(hand.scene_ids)
    return np.concatenate(
        [
            draw(jax.tree.map(lambda a, n=n: np.split(np.asarray(a), devices)[n], hand.data), own)
            for n, own in enumerate(np.split(np.arange(BATCH), devices))
        ]
    )


def test_a_stream_meets_every_scene_but_the_held_out_and_the_same_on_any_devices():
    data = open_data({"train": marked(range(5, 15)), "validation": marked([20])})
    corpus = Corpus(STREAMED, [data], None)
    one, three, four = (
        np.array([speeds_drawn(hand) for hand in hands(corpus.sources, STREAMED, 4, devices)])
        for devices in (1, 3, 4)
    )
    np.testing.assert_array_equal(one, three)
    np.testing.assert_array_equal(one, four)
    kept = set(5 + corpus.sources[0].positions)
    assert len(kept) == 8
    assert set(one[:2].ravel()) == set(one[2:].ravel()) == kept
    assert (one[:2] != one[2:]).any()


def test_a_process_reads_only_its_devices_shards(monkeypatch):
    class Watched(Sequence):
        def __len__(self):
            return 8

        def __getitem__(self, position):
            read.append(position)
            return marked([5 + position])[0]

    monkeypatch.setattr(sharding, "one_each", lambda trees, mesh: trees)
    shares = []
    for places in ([0, 1], [2, 3]):
        read = []
        monkeypatch.setattr(sharding, "own_places", lambda mesh, places=places: places)
        hands([Source(Watched(), np.arange(8), 1.0)], STREAMED, turns=1, devices=4)
        shares.append(read)
    assert [len(share) for share in shares] == [2, 2]
    assert not set(shares[0]) & set(shares[1])


def test_a_shard_in_which_nobody_drives_is_dealt_again():
    sources = [Source(marked([0, 0, 0, 7, 8, 9]), np.arange(6), 1.0)]
    assert set(speeds_drawn(hands(sources, STREAMED, 1)[0])) <= {7, 8, 9}


def test_pools_of_like_scenes_have_the_same_shapes():
    config = DataConfig(resident_scenes=0, pool_scenes=20, shards=2)
    dealt = hands([Source(generated(20) * 2, np.arange(40), 1.0)], config, 4, devices=1)
    assert len({tuple(hand.scene_ids[0]) for hand in dealt}) == 4
    assert len({str(jax.tree.map(np.shape, hand.data)) for hand in dealt}) == 1


@pytest.mark.parametrize("resident", [0, 8])
@pytest.mark.parametrize(("weights", "share"), [(None, 0.75), ([1, 4], 0.2)])
def test_data_sets_mix_by_weight_or_else_by_size(weights, share, resident):
    data = [open_data({"train": marked(speeds)}) for speeds in ([5, 6, 7], [20])]
    config = DataConfig(resident_scenes=resident, pool_scenes=4, shards=2)
    drawn = speeds_drawn(hands(Corpus(config, data, weights).sources, config, 1)[0])
    assert (drawn < 10).mean() == pytest.approx(share, abs=0.04)


def test_worker_processes_read_what_threads_read():
    scenes, positions = load_scenes(STORED / "data", "train"), np.array([1, 0, 1])
    here, there = (index_scenes(scenes, positions, workers=workers) for workers in (0, 1))
    assert [scene.id for scene in there] == [scenes[at].id for at in positions]
    np.testing.assert_equal(here, there)


def test_a_large_stored_split_goes_to_processes_wherever_they_were_started(monkeypatch):
    def indexers(scenes):
        return set(index_scenes(scenes, np.arange(2), lambda _: os.getpid()))

    assert indexers(load_scenes(STORED / "data", "train")) == {os.getpid()}
    monkeypatch.setattr("wmdistill.data.indexing._MANY_SCENES", 1)
    assert indexers(generated(5)) == {os.getpid()}
    assert os.getpid() not in indexers(load_scenes(STORED / "data", "train"))
    monkeypatch.chdir(STORED)
    assert os.getpid() not in indexers(load_scenes("data", "train"))


def test_data_that_changes_under_a_reader_is_refused(tmp_path):
    shutil.copytree(STORED / "data", tmp_path, dirs_exist_ok=True)
    scenes, manifest = load_scenes(tmp_path, "train"), tmp_path / "wmdistill.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"fingerprint": "other"}))
    with pytest.raises(InputError, match="changed while it was being read"):
        index_scenes(scenes, np.arange(1))
    shutil.copy(*(next(tmp_path.glob(f"*-{split}.*")) for split in ("validation", "train")))
    with pytest.raises(InputError, match="damaged, or was changed"):
        load_scenes(tmp_path, "train")
