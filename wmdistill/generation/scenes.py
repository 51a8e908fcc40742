"""Gives logged scenes new futures, under costs."""

import functools
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wmdistill import settings, sharding
from wmdistill.data.indexing import padded_pools
from wmdistill.errors import InputError
from wmdistill.evaluation.clips import AGENTS
from wmdistill.evaluation.diffusion import incidents
from wmdistill.generation.costs import Cost, Function, Goal, total
from wmdistill.generation.guidance import GuidanceConfig, Player, guided_draft
from wmdistill.generation.pursuit import Pursuit
from wmdistill.generation.selection import focus_of
from wmdistill.models.diffusion.drafts import Draft
from wmdistill.models.diffusion.model import DiffusionModel
from wmdistill.models.diffusion.situation import Situation
from wmdistill.scene.agents import Agents, Array
from wmdistill.scene.pool import Pool, index_scene
from wmdistill.scene.ragged import stacked, unstacked
from wmdistill.scene.scene import FUTURE, PRESENT, Scene
from wmdistill.sim.neighbourhoods import neighbourhood

type CostLike = Cost | Callable[[Draft], Array]


class Generated(NamedTuple):
    scene: Scene
    track_ids: np.ndarray  # Of the agents that were generated.
    incidents: dict[str, tuple[int, int]]  # For each rate, so many of so many of them.
    goal_misses: np.ndarray  # m, for each goal of each agent


def generate_scenes(
    model: DiffusionModel,
    scenes: Sequence[Scene],
    costs: Sequence[CostLike] = (),
    samples: int = 1,
    agents: int = AGENTS,
    guidance: GuidanceConfig = GuidanceConfig(),
    seed: int = 0,
) -> Iterator[Generated]:
    """`samples` futures of each scene. So many `agents` are generated, and the rest replay."""
    own = checked(costs, model)
    settings.check(guidance, "guidance.")
    if min(samples, agents) < 1:
        raise InputError("generation needs at least one sample and one agent")
    mesh, position = sharding.local_mesh(), 0
    size = sharding.widened(1) * mesh.size
    function, index = _sampler(agents, guidance), functools.partial(index_scene, cars=np.zeros(0))
    for indexed, pool, _ in padded_pools(scenes, np.arange(len(scenes)), index=index):
        shared = sharding.replicate((model, pool, jax.random.key(seed)), mesh)
        places, read = pool.log.agent_rows.width, functools.lru_cache(1)(scenes.__getitem__)
        jobs = [(row, number) for row in range(len(indexed)) for number in range(samples)]
        for first in range(0, len(jobs), size):
            batch = [(read(position + row), row, n) for row, n in jobs[first : first + size]]
            entries = stacked([_entry(*job, own, agents, places) for job in batch])
            results = sharding.map_entries(function, mesh, shared, entries)
            for (scene, _, number), result in zip(batch, unstacked(results), strict=True):
                yield _generated(scene, f"{scene.id}~{seed}.{number}", *result)
        position += len(indexed)


def checked(costs: Sequence[CostLike], model: DiffusionModel) -> list[Cost]:
    own = [cost if isinstance(cost, Cost) else Function(function=cost) for cost in costs]
    for cost in own:
        cost.check(model.config.modes)
    if sum(isinstance(cost, Pursuit) for cost in own) > 1:
        raise InputError("there can be only one pursuit")
    return own


def _entry(
    scene: Scene, row: int, number: int, costs: Sequence[Cost], agents: int, places: int
) -> tuple[Any, ...]:
    named = np.zeros(places, bool)
    for cost in costs:
        named[: len(scene.tracks.id)] |= cost.named(scene)
    if named.sum() > agents:
        raise InputError(f"in scene {scene.id} the costs name {named.sum()} agents: raise --agents")
    focus = named.argmax() if named.any() else focus_of(scene)
    tag = np.uint32(zlib.crc32(f"{scene.id}/{number}".encode()))
    return row, tag, focus, named, [cost.bound(scene, places) for cost in costs]


@functools.cache
def _sampler(agents: int, config: GuidanceConfig) -> Callable[..., Any]:
    def sample(model: DiffusionModel, pool: Pool, key: Array, *entry: Any) -> Any:
        (scene, tag, focus, named, costs), step = entry, jnp.array(PRESENT)
        rows = neighbourhood(pool.log.world(scene, step).agents, focus, agents, named)
        situation = Situation.in_log(pool, scene, step, rows)
        encoding = model.encode(situation)
        modes = model.predict(encoding, slice(None))
        likeliest = ..., jnp.arange(len(rows))[:, None], jnp.argsort(-modes.logits)
        blank = Draft.in_log(pool, scene, rows, situation)
        blank = blank._replace(modes=modes.paths.take(likeliest))
        players, own = _players(costs, blank), jax.random.fold_in(key, tag)
        draft = guided_draft(model, encoding, blank, players, config, own)
        misses = [(c.misses(draft), c.chosen(draft)) for c in costs if isinstance(c, Goal)]
        return rows, draft.agents, incidents(draft), misses

    return sample


def _players(costs: Sequence[Cost], blank: Draft) -> list[Player]:
    common = functools.partial(total, [cost for cost in costs if not isinstance(cost, Pursuit)])
    games = [cost.players(blank, common) for cost in costs if isinstance(cost, Pursuit)]
    return games[0] if games else [Player(common)] * bool(costs)


def _generated(
    scene: Scene, name: str, rows: np.ndarray, paths: Agents, counts: Any, misses: Any
) -> Generated:
    there = paths.valid[0]
    if not np.isfinite(paths.x[:, there]).all():
        raise InputError(f"in scene {scene.id}, a cost has a gradient that is not finite")
    return Generated(
        with_futures(scene, name, rows[there], paths.take((..., there))),
        scene.tracks.id[rows[there]],
        jax.tree.map(int, counts),
        np.concatenate([np.zeros(0), *(miss[chosen] for miss, chosen in misses)]),
    )


def with_futures(scene: Scene, name: str, rows: np.ndarray, paths: Agents) -> Scene:
    """The tracks at `rows` [N] go on along `paths` [80, N], in the boxes that they have now."""
    tracks = jax.tree.map(np.copy, scene.tracks)
    headings = np.vstack([tracks.heading[rows, PRESENT], np.arctan2(paths.sin, paths.cos)])
    tracks.position[rows, FUTURE] = np.array([paths.x, paths.y, paths.z]).T
    tracks.heading[rows, FUTURE] = np.unwrap(headings.T)[:, 1:]
    tracks.velocity[rows, FUTURE] = np.array([paths.vx, paths.vy]).T
    tracks.size[rows, FUTURE] = tracks.size[rows, PRESENT, None]
    tracks.valid[rows, FUTURE] = True
    return scene._replace(id=name, source=scene.source or scene.id, tracks=tracks)
