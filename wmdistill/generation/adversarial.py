"""Attacks every episode of some scenes, and keeps the scenes that a policy can learn from."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from tabulate import tabulate

from wmdistill import sharding
from wmdistill.data.indexing import padded_pools
from wmdistill.data.writing import write_scenes
from wmdistill.errors import InputError
from wmdistill.evaluation.driving import find_episodes
from wmdistill.evaluation.intervals import ratios, with_interval
from wmdistill.generation.attack import Attack, attack_episode
from wmdistill.generation.scenes import with_futures
from wmdistill.models.diffusion.model import DiffusionModel
from wmdistill.progress import progress_bar
from wmdistill.scene.ragged import stacked, unstacked
from wmdistill.scene.scene import Scene
from wmdistill.sim.protocols import Policy

_PER_DEVICE = 4
_COLUMNS = {
    "ordinary_failure_rate": "fails as logged",
    "attacked_rate": "attacked",
    "failure_rate": "fails under attack",
    "hard_rate": "fails, and could survive",
}


class Attacked(NamedTuple):
    """One episode."""

    scene_id: str
    attack: Attack  # The closest try, without its paths.
    scenes: list[Scene]  # Of each try that is kept. The car's track is the escape.


def attack_scenes(
    model: DiffusionModel,
    policy: Policy,
    scenes: Sequence[Scene],
    positions: np.ndarray | None = None,
    seed: int = 0,
    passed: float = 0.0,
) -> Iterator[Attacked]:
    """Keeps each hard try, and this share of the fair ones that the policy has `passed`."""
    draw = np.random.default_rng(seed).random
    positions = np.arange(len(scenes)) if positions is None else positions
    mesh, first = sharding.local_mesh(), 0
    size = sharding.widened(_PER_DEVICE) * mesh.size
    with progress_bar("attack", len(positions), "scene", delay=1) as bar:
        for indexed, pool, _ in padded_pools(scenes, positions):
            episodes = find_episodes(indexed)
            tags, owners = episodes.tags(), first + pool.cars.scene[episodes.car]
            shared = sharding.replicate((pool, model, policy, jax.random.key(seed)), mesh)
            for at in range(0, len(tags), size):
                entries = episodes.car[at : at + size], tags[at : at + size]
                attacks = sharding.map_entries(attack_episode, mesh, shared, entries, _PER_DEVICE)
                for attack, owner in zip(unstacked(attacks), owners[at:].tolist(), strict=False):
                    tries = unstacked(attack)
                    chosen = [t for t in tries if t.hard or (t.fair and draw() < passed)]
                    kept = [_scene_of(t, scenes[positions[owner]], seed) for t in chosen]
                    yield Attacked(indexed[owner - first].id, tries[0]._replace(paths=None), kept)
                    bar.update(owner - bar.n)
            first += len(indexed)
            bar.update(first - bar.n)


def _scene_of(attack: Attack, scene: Scene, seed: int) -> Scene:
    """Only the car is learned from: a pursuer is no example."""
    car, pursuer = scene.tracks.id[attack.rows].tolist()
    changed = with_futures(scene, f"{scene.id}~{seed}.{car}.{pursuer}", attack.rows, attack.paths)
    return changed._replace(subjects=(car,))


def write_attacks(attacks: Iterable[Attacked], split: str, output: Path | None) -> dict[str, Any]:
    """Returns rates, each of all the episodes that the benchmark scores, attacked or not."""
    episodes = []

    def hard() -> Iterator[tuple[str, Scene]]:
        for scene_id, attack, scenes in attacks:
            episodes.append((scene_id, attack))
            yield from ((split, scene) for scene in scenes)

    count = sum(1 for _ in hard()) if output is None else write_scenes(output, hard())
    if not episodes:
        raise InputError("these scenes hold no episode to attack")
    ids, outcomes = zip(*episodes, strict=True)
    own = stacked(outcomes)
    events = own.failed_before, own.attacked, own.failed, own.hard
    terms = {n: (event & own.scored, own.scored) for n, event in zip(_COLUMNS, events, strict=True)}
    return {"scored_episodes": int(own.scored.sum()), "hard_scenes": count, **ratios(ids, terms)}


def attack_table(summaries: Mapping[str, Mapping[str, Any]]) -> str:
    rows = [
        {"": name} | {head: with_interval(own, n, ".1%") for n, head in _COLUMNS.items()}
        for name, own in summaries.items()
    ]
    return tabulate(rows, "keys", "github", disable_numparse=True)
