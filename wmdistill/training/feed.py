"""Which scenes are trained on, and when each of them is on the devices."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh

from wmdistill import sharding
from wmdistill.data.loading import index_scenes
from wmdistill.scene.pool import IndexedScene
from wmdistill.scene.scene import Scene
from wmdistill.training.samples import TrainingPool, training_pool

_TUNING_RUNS = 8
_PASSES = 3  # Over the pools, in each stage.


class Source(NamedTuple):
    scenes: Sequence[Scene]
    positions: np.ndarray  # Those of the scenes that are trained on.
    weight: float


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


class Feed:
    """Data that fits one pool stays on the devices. More is dealt into pools that take turns."""

    def __init__(self, sources: Sequence[Source], pool_scenes: int, seed: int, mesh: Mesh) -> None:
        self._sources, self._mesh = sources, mesh
        self._pools = -(-sum(len(source.positions) for source in sources) // pool_scenes)
        rng = np.random.default_rng(seed)
        self._hands = [
            np.array_split(rng.permutation(s.positions), min(self._pools, len(s.positions)))
            for s in sources
        ]
        self._loader = ThreadPoolExecutor(1)
        self._loading: dict[int, Future[TrainingPool]] = {}

    def close(self) -> None:
        self._loading.clear()
        self._loader.shutdown(cancel_futures=True)

    def pool(self, round: int, rounds: int) -> TrainingPool:
        """It depends on the round alone, so a resumed run meets the same scenes."""
        number = round * min(_PASSES * self._pools, rounds) // rounds % self._pools
        self._loading = {
            wanted: self._loading.get(wanted) or self._loader.submit(self._load, wanted)
            for wanted in dict.fromkeys([number, (number + 1) % self._pools])
        }
        return self._loading[number].result()

    def _load(self, number: int) -> TrainingPool:
        groups: list[list[IndexedScene]] = [
            index_scenes(source.scenes, np.sort(hands[number % len(hands)]), self._pools > 1)
            for source, hands in zip(self._sources, self._hands, strict=True)
        ]
        pool = training_pool(groups, [source.weight for source in self._sources])
        placed: TrainingPool = sharding.replicate(pool, self._mesh)
        return placed
