"""The data sets of one run, divided into scenes to train on, to tune on and to score on."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from wmdistill import cluster
from wmdistill.data.indexing import POOL_SCENES
from wmdistill.data.loading import Data, generated_data
from wmdistill.errors import InputError
from wmdistill.evaluation.benchmark import courses
from wmdistill.scene.episodes import is_episode
from wmdistill.scene.scene import Scene, Tracks
from wmdistill.training.experiment import DataConfig
from wmdistill.training.feed import Source, hold_out

# Scenes, positions, the size of a pool and the number of workers, to pools that can be scored on.
type Loader = Callable[..., Iterator[Any]]


class Corpus:
    """Without `weights`, each data set counts by its number of training scenes."""

    def __init__(
        self,
        config: DataConfig,
        data: Sequence[Data],
        weights: Sequence[float] | None,
        workers: int = 0,
    ) -> None:
        sizes = config.generated_train, config.generated_validation
        generated = generated_data(*sizes, config.generated_drivers, config.generated_roads)
        if weights is not None and (
            len(weights) != len(data) or not all(0 < weight < math.inf for weight in weights)
        ):
            raise InputError(
                f"--data_weights needs a number above 0 for each of {len(data)} --data"
            )
        self._data, self._workers = data or [generated], workers
        self._pool_scenes = min(config.pool_scenes, POOL_SCENES)
        self._tuning: dict[Loader, list[Any]] = {}
        self._held = [
            hold_out(len(part.split("train")), config.tuning_share, config.max_tuning_scenes)
            for part in self._data
        ]
        weights = weights or [len(kept) for kept, _ in self._held]
        self.sources = [
            Source(part.split("train"), kept, weight / sum(weights))
            for part, (kept, _), weight in zip(self._data, self._held, weights, strict=True)
        ]
        self.identity = [
            f"{part.fingerprint} × {source.weight:.4g}"
            for part, source in zip(self._data, self.sources, strict=True)
        ]
        if data and config.generated_share:
            everything, _ = hold_out(config.generated_train, 0, 0)
            odds = config.generated_share / (1 - config.generated_share)
            self.sources.append(Source(generated.split("train"), everything, odds))

    def some_logs(self, count: int, seed: int) -> Iterator[Tracks]:
        """Of scenes that are trained on, from each source in proportion to its weight."""
        rng, total = np.random.default_rng(seed), sum(source.weight for source in self.sources)
        for scenes, positions, weight in self.sources:
            chosen = rng.permutation(positions)[: math.ceil(count * weight / total)]
            yield from (scenes[position].tracks for position in np.sort(chosen).tolist())

    def tuning(self, load: Loader) -> list[Any]:
        """This process's share of the tuning scenes, which is loaded once."""
        if load not in self._tuning:
            self._tuning[load] = [
                pool
                for part, (_, held) in zip(self._data, self._held, strict=True)
                for pool in load(part.split("train"), held, self._pool_scenes, self._workers)
            ]
        return self._tuning[load]

    @property
    def holds_out(self) -> bool:
        return any(len(held) for _, held in self._held)

    @functools.cached_property
    def can_tune(self) -> bool:
        return any(cluster.gather(any(map(len, self.tuning(courses)))))

    @functools.cached_property
    def scored_split(self) -> str:
        """The validation split; or, for data that has no episodes there, the next best."""
        if self._split_has_episodes("validation"):
            return "validation"
        return "tuning" if self.can_tune else "train"

    def require_episodes(self) -> None:
        if self.scored_split == "train" and not self._split_has_episodes("train"):
            raise InputError(
                "nothing to score on: no vehicle is logged for a whole scene and travels 10 m"
            )

    def _split_has_episodes(self, name: str) -> bool:
        scenes = (scene for part in self._data for scene in part.splits.get(name, ()))
        return cluster.at_primary(lambda: any(is_episode(scene.tracks).any() for scene in scenes))

    def scored_scenes(self, split: str) -> dict[str, Sequence[Scene]]:
        """Each data set's split that holds them."""
        name = "train" if split == "tuning" else split
        return {str(n): own.splits[name] for n, own in enumerate(self._data) if name in own.splits}

    def scoring(self, load: Loader) -> Iterator[Any]:
        if self.scored_split == "tuning":
            yield from self.tuning(load)
        for part in self._data:
            if scenes := part.splits.get(self.scored_split):
                yield from load(scenes, None, self._pool_scenes, self._workers)
