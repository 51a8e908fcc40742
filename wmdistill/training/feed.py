"""Which scenes are trained on, and when each of them is on which device.

Data that is small enough stays on every device. More is streamed: pools take turns, and each is cut
into shards that feed fixed parts of the batch. So a process reads only its devices' shards, and the
sequence of scenes is the same on any number of devices.
"""

import functools
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from wmdistill import cluster, sharding
from wmdistill.data.indexing import index_scenes
from wmdistill.scene.capacity import Capacity, Extents, padded
from wmdistill.scene.scene import Scene
from wmdistill.training.experiment import DataConfig
from wmdistill.training.samples import TrainingPool, TrainingScene, sharded_pool, training_scene

_TUNING_RUNS = 8
_REDEALS = 16  # For a shard in which nobody drives.

type Shard = list[list[TrainingScene]]  # From each source.


class Source(NamedTuple):
    scenes: Sequence[Scene]
    positions: np.ndarray  # Those of the scenes that are trained on.
    weight: float


class Hand(NamedTuple):
    """One turn's scenes."""

    data: TrainingPool  # Each device has its own.
    scene_ids: dict[int, list[str]]  # For each of this process's places in the mesh.
    level: int  # Hands of one level have the same shapes.


def hold_out(count: int, share: float, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Positions to train on, and to tune on.

    The latter come in evenly spaced runs, because neighbours can overlap in their recording.
    """
    held = min(int(count * share), most)
    runs = np.array_split(np.arange(held), _TUNING_RUNS)
    tuning = np.concatenate(
        [run + (count - held) * (n + 1) // _TUNING_RUNS for n, run in enumerate(runs)]
    )
    return np.setdiff1d(np.arange(count), tuning), tuning


def shards_at(place: int, devices: int, shards: int) -> range:
    return range(place * shards // devices, ((place + 1) * shards - 1) // devices + 1)


def _pad_onto(device: Any, array: np.ndarray, widths: Any) -> jax.Array:
    """Array by array, so that the host never holds a whole padded pool."""
    placed: jax.Array = jax.device_put(np.pad(array, widths), device).block_until_ready()
    return placed


class Feed:
    """A turn's scenes depend on its number and the seed alone, so there is no position to save."""

    def __init__(
        self, sources: Sequence[Source], config: DataConfig, seed: int, mesh: Mesh, workers: int = 0
    ) -> None:
        self._sources, self._config, self._seed = sources, config, seed
        self._mesh, self._workers = mesh, workers
        self._sizes = np.array([len(source.positions) for source in sources])
        self._weights = np.array([source.weight for source in sources])
        self.streams = self._sizes.sum() > config.resident_scenes
        self._shards = config.shards if self.streams else 1
        shares = config.pool_scenes / self._shards * self._weights / self._weights.sum()
        self._per_shard = shares.round().astype(int).clip(1, self._sizes)
        self._loader = ThreadPoolExecutor(1)
        self._loading: dict[int, Future[Hand]] = {}
        self._kept: list[dict[int, TrainingScene]] = [{} for _ in sources]
        self._capacity: Capacity | None = None

    def close(self) -> None:
        self._loading.clear()
        self._loader.shutdown()
        self._kept.clear()

    def turns(self, examples: int) -> int:
        """For a stage that learns from so many examples."""
        per_turn = self._per_shard.sum() * self._shards * self._config.examples_per_scene
        return -(-examples // int(per_turn)) if self.streams else 1

    def share_seen(self, turns: int) -> float:
        seen = np.minimum(turns * self._shards * self._per_shard, self._sizes)
        return float(seen.sum() / self._sizes.sum()) if self.streams else 1.0

    def first(self) -> Hand:
        """To be called before `hand`: its shapes are the measure for all the others."""
        self._loading = {0: self._loader.submit(self._load, 0)}
        return self._loading[0].result()

    def hand(self, turn: int, turns: int, timeout: float | None = None) -> Hand | None:
        """None if it is not ready in time. The next is loaded meanwhile; after the last, turn 0."""
        self._loading = {
            wanted: self._loading.get(wanted) or self._loader.submit(self._load, wanted)
            for wanted in dict.fromkeys([turn, (turn + 1) % turns])
        }
        return self._loading[turn].result() if wait([self._loading[turn]], timeout).done else None

    def _load(self, turn: int) -> Hand:
        places = sharding.own_places(self._mesh)
        held = {place: shards_at(place, self._mesh.size, self._shards) for place in places}
        shards = self._read(turn, sorted({shard for own in held.values() for shard in own}))
        pools, scene_ids = {}, {}
        for own in dict.fromkeys(held.values()):
            pools[own], scene_ids[own] = sharded_pool(
                {shard: shards[shard] for shard in own}, self._weights, self._shards
            )
            # Scenes are let go as soon as they are joined; only a last shard can be shared.
            shards = {shard: scenes for shard, scenes in shards.items() if shard >= own[-1]}
        del shards
        own_pools, level = {place: pools[own] for place, own in held.items()}, 0
        del pools
        if self.streams:
            level = self._pad(own_pools)
        data = sharding.one_each(own_pools, self._mesh)
        return Hand(data, {place: scene_ids[own] for place, own in held.items()}, level)

    def _pad(self, pools: dict[int, TrainingPool]) -> int:
        """In place, to shapes that all processes agree on. Returns their level."""
        needs = [Extents.of(pool.growing()) for pool in pools.values()]
        needed = Extents.covering(cluster.gather(Extents.covering(needs), "feed"))
        scenes = self._per_shard.sum() * max(self._shards // self._mesh.size, 1)
        self._capacity = self._capacity or Capacity(needed, scenes)
        level = self._capacity.level(needed)
        for place, pool in pools.items():
            pad = functools.partial(_pad_onto, self._mesh.devices.flat[place])
            pools[place] = pool.grown(padded(pool.growing(), self._capacity.extents(level), pad))
        return level

    def _read(self, turn: int, numbers: Sequence[int]) -> dict[int, Shard]:
        shards: dict[int, Shard] = {number: [] for number in numbers}
        idle = list(numbers)
        for redeal in range(_REDEALS if self.streams else 1):
            by_source = [self._index(s, turn + redeal, idle) for s in range(len(self._sources))]
            shards |= {n: [own[at] for own in by_source] for at, n in enumerate(idle)}
            idle = [n for n in idle if not any(s.drives for own in shards[n] for s in own)]
            if not idle:
                break
        return shards

    def _index(self, source: int, turn: int, shards: Sequence[int]) -> list[list[TrainingScene]]:
        scenes, positions, _ = self._sources[source]
        if self.streams:
            count = self._per_shard[source]
            starts = (turn * self._shards + np.array(shards)) * count
            epochs, places = np.divmod((starts[:, None] + np.arange(count)).ravel(), len(positions))
            order = functools.cache(
                lambda epoch: np.random.default_rng([self._seed, source, epoch]).permutation(
                    positions
                )
            )
            positions = np.array([order(e)[at] for e, at in zip(epochs, places, strict=True)])
        # A source that is no larger than a turn comes round often, and is worth keeping.
        small = self.streams and self._sizes[source] <= self._config.pool_scenes
        known = self._kept[source] if small else {}
        new, quiet = np.setdiff1d(positions, list(known)), self._capacity is not None
        fresh = index_scenes(scenes, new, training_scene, self._workers, quiet)
        known.update(zip(new.tolist(), fresh, strict=True))
        indexed = [known[position] for position in positions.tolist()]
        each = len(indexed) // len(shards)
        return [indexed[at : at + each] for at in range(0, len(indexed), each)]
