"""Scores a world model on one clip of each scene: 8 s of the 32 agents around its liveliest."""

import functools
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from tabulate import tabulate

from wmdistill import cluster, sharding
from wmdistill.data.indexing import POOL_SCENES, own_pools
from wmdistill.errors import InputError
from wmdistill.evaluation.intervals import ratios, with_interval
from wmdistill.scene.agents import Array
from wmdistill.scene.pool import Pool, index_scene
from wmdistill.scene.scene import Scene

AGENTS, PIECES, ROLLOUTS = 32, 2048, 4
_COLUMNS = {  # Heading, and format.
    "loss": ("loss", ".3f"),
    "accuracy": ("accuracy", ".1%"),
    "ade": ("ADE m", ".2f"),
    "min_ade": ("minADE m", ".2f"),
    "collision_rate": ("collide", ".1%"),
    "off_road_rate": ("off-road", ".1%"),
}

type ClipFunction = Callable[[Any, Pool, Array, Array], Any]  # A model, a pool, a scene and a key.


class Clips(NamedTuple):
    """One pool of scenes."""

    ids: list[str]
    pool: Pool

    def map(self, function: ClipFunction, model: Any) -> Any:
        tags = np.array([zlib.crc32(name.encode()) for name in self.ids], np.uint32)
        entries = np.arange(len(tags)), tags
        return sharding.map_entries(
            _keyed(function), sharding.local_mesh(), (model, self.pool), entries
        )


def clips(
    scenes: Sequence[Scene],
    positions: np.ndarray | None = None,
    pool_scenes: int = POOL_SCENES,
    workers: int = 0,
) -> Iterator[Clips]:
    """This process's share of the scenes, a pool at a time."""
    index = functools.partial(index_scene, cars=np.zeros(0, int))
    for indexed, pool, _ in own_pools(scenes, positions, pool_scenes, index, workers):
        yield Clips([scene.id for scene in indexed], pool)


@functools.cache
def _keyed(function: ClipFunction) -> Callable[..., Any]:
    return lambda model, pool, scene, tag: function(model, pool, scene, jax.random.key(tag))


def clip_totals(
    function: ClipFunction, own: Iterable[Clips], models: Mapping[str, Any]
) -> tuple[list[str], dict[str, Any]]:
    """All processes' scene ids, and for each model and figure, each scene's total and count."""
    found = [(c.ids, {name: c.map(function, model) for name, model in models.items()}) for c in own]
    if not (found := [part for parts in cluster.gather(found) for part in parts]):
        raise InputError("there are no scenes to score on")
    ids, totals = zip(*found, strict=True)
    joined = jax.tree.map(lambda *parts: np.concatenate(parts), *totals)
    return [name for part in ids for name in part], {name: joined[name] for name in models}


def score_clips(
    function: ClipFunction, own: Iterable[Clips], models: Mapping[str, Any]
) -> dict[str, Any]:
    ids, totals = clip_totals(function, own, models)
    return {name: {"scenes": len(ids), **ratios(ids, terms)} for name, terms in totals.items()}


def clip_table(summaries: Mapping[str, Mapping[str, Any]], markup: str = "github") -> str:
    rows = [
        {"": name}
        | {head: with_interval(own, n, style) for n, (head, style) in _COLUMNS.items() if n in own}
        for name, own in summaries.items()
    ]
    return tabulate(rows, "keys", markup, disable_numparse=True)
