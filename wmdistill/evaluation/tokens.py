"""A token model's own figures: next-token loss and accuracy, and the error of its rollouts."""

import functools
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from tabulate import tabulate

from wmdistill import cluster, sharding
from wmdistill.data.indexing import POOL_SCENES, padded_pools
from wmdistill.errors import InputError
from wmdistill.evaluation.intervals import ratios, with_interval
from wmdistill.models.tokens.model import TokenModel
from wmdistill.models.tokens.sequences import Clip, driven_sequence, logged_sequence
from wmdistill.models.tokens.vocabulary import TOKEN_STEPS
from wmdistill.scene.agents import Array
from wmdistill.scene.pool import Pool, index_scene
from wmdistill.scene.scene import HORIZON, PRESENT, Scene

_AGENTS, _PIECES, _ROLLOUTS = 32, 2048, 4

ClipFunction = Callable[[TokenModel, Clip, Array], Any]  # The last is a key.


class Clips(NamedTuple):
    """One pool of scenes. Each gives one clip: 8 s of the 32 agents around the liveliest place."""

    ids: list[str]
    pool: Pool

    def map(self, function: ClipFunction, model: TokenModel) -> Any:
        mesh = sharding.local_mesh()
        shared = sharding.replicate((model, self.pool), mesh)
        tags = np.array([zlib.crc32(name.encode()) for name in self.ids], np.uint32)
        shape = -(-len(tags) // mesh.size), mesh.size
        batches = zip(np.resize(np.arange(len(tags)), shape), np.resize(tags, shape), strict=True)
        results = [
            jax.device_get(
                _compiled(mesh, function)(*shared, jax.device_put(b, sharding.batched(mesh)))
            )
            for b in batches
        ]
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(tags)], *results)


def clips(
    scenes: Sequence[Scene],
    positions: np.ndarray | None = None,
    pool_scenes: int = POOL_SCENES,
    workers: int = 0,
) -> Iterator[Clips]:
    """This process's share of the scenes, a pool at a time."""
    own = cluster.own_share(np.arange(len(scenes)) if positions is None else positions)
    index = functools.partial(index_scene, cars=np.zeros(0, int))
    for indexed, pool, _ in padded_pools(scenes, own, pool_scenes, index, workers):
        yield Clips([scene.id for scene in indexed], pool)


@functools.cache
def _compiled(mesh: Mesh, function: ClipFunction) -> Callable[..., Any]:
    def one(model: TokenModel, pool: Pool, scene: Array, tag: Array) -> Any:
        now = pool.log.world(scene, jnp.array(PRESENT)).agents
        moving = now.valid & (jnp.abs(now.speed) > 0.5)
        near = (now.x - now.x[:, None]) ** 2 + (now.y - now.y[:, None]) ** 2 < 50.0**2
        focus = (now.valid * (1 + moving + (near & moving).sum(axis=1))).argmax()
        clip = Clip.of(
            pool, scene, jnp.array(PRESENT), focus, _AGENTS, HORIZON // TOKEN_STEPS, _PIECES
        )
        return function(model, clip, jax.random.key(tag))

    def batch(model: TokenModel, pool: Pool, entries: Any) -> Any:
        return jax.vmap(functools.partial(one, model, pool))(*entries)

    return sharding.map_batch(batch, mesh, shared=2)


def _totals(model: TokenModel, clip: Clip, key: Array) -> Any:
    def error(own: Array) -> tuple[Array, Array]:
        def draw(logits: Array, misses: Array, at: Array) -> Array:
            return model.draw(logits, jnp.arange(len(logits)), jax.random.fold_in(own, at))

        return driven_sequence(model, clip, draw).distance_from(clip)

    sequence = logged_sequence(model.vocabulary, clip)
    scores = sequence.scores(model.whole(clip.street, sequence.frames, clip.signals)[0])
    return scores | {
        "ade": jax.tree.map(jnp.mean, jax.vmap(error)(jax.random.split(key, _ROLLOUTS)))
    }


def token_totals(
    own: Iterable[Clips], models: Mapping[str, TokenModel]
) -> tuple[list[str], dict[str, Any]]:
    """All processes' scene ids, and for each model and figure, each scene's total and count."""
    found = [(c.ids, {name: c.map(_totals, model) for name, model in models.items()}) for c in own]
    if not (found := [part for parts in cluster.gather(found) for part in parts]):
        raise InputError("there are no scenes to score on")
    ids, totals = zip(*found, strict=True)
    joined = jax.tree.map(lambda *parts: np.concatenate(parts), *totals)
    return [name for part in ids for name in part], {name: joined[name] for name in models}


def score_tokens(own: Iterable[Clips], models: Mapping[str, TokenModel]) -> dict[str, Any]:
    ids, totals = token_totals(own, models)
    return {name: {"scenes": len(ids), **ratios(ids, terms)} for name, terms in totals.items()}


def token_table(summaries: Mapping[str, Mapping[str, Any]]) -> str:
    columns = {"loss": ("loss", ".3f"), "accuracy": ("accuracy", ".1%"), "ade": ("ADE m", ".2f")}
    rows = [
        {"": name} | {head: with_interval(own, n, style) for n, (head, style) in columns.items()}
        for name, own in summaries.items()
    ]
    return tabulate(rows, "keys", "github", disable_numparse=True)
