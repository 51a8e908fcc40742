"""The pairs of a stress test, frozen, so that every model meets the same."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from wmdistill import files
from wmdistill.errors import InputError
from wmdistill.evaluation.stress.interventions import INTERVENTIONS, vehicles
from wmdistill.progress import progress_bar
from wmdistill.scene.scene import Scene

FORMAT_VERSION = 1
PAIRS = 50  # Of each intervention, unless it is set otherwise.
_PER_SCENE = 2  # Of each intervention.
_SCENES_PER_PAIR = 20  # Mining gives up on a rare intervention after so many.


class Pair(NamedTuple):
    intervention: str
    scenario_id: str
    position: int  # Of the scene in its split.
    digest: str  # Of the scene.
    responder: int  # Track ids.
    actor: int


def digest(scene: Scene) -> str:
    return scene.digest().hex()[:16]


def mine(scenes: Sequence[Scene], count: int = PAIRS, seed: int = 0) -> list[Pair]:
    """Up to `count` pairs for each intervention, in the order of their scenes."""
    rng, pairs, found = np.random.default_rng(seed), [], Counter[str]()
    order = rng.permutation(len(scenes))[: _SCENES_PER_PAIR * count].tolist()
    with progress_bar("mine", len(order), "scene", leave=False, delay=2, iterable=order) as counted:
        for position in counted:
            if all(found[name] >= count for name in INTERVENTIONS):
                break
            own = vehicles(scene := scenes[position])
            couples = rng.permutation(list(itertools.product(own, own))).tolist()
            for name, intervention in INTERVENTIONS.items():
                suited = (c for c in couples if intervention.suits(own[c[0]], own[c[1]]))
                for couple in itertools.islice(suited, min(_PER_SCENE, count - found[name])):
                    pairs.append(Pair(name, scene.id, position, digest(scene), *couple))
                    found[name] += 1
    if not pairs:
        raise InputError(
            "these scenes hold no pair to test: that needs moving vehicles, logged for 3 s past "
            "the present. Test splits hold only history."
        )
    return sorted(pairs, key=lambda pair: pair.position)


def manifest_content(pairs: Sequence[Pair]) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, "pairs": [pair._asdict() for pair in pairs]}


def read_manifest(path: files.PathLike, scenes: Sequence[Scene]) -> list[Pair]:
    """Refuses one that was not mined from these very scenes."""
    if not files.locate(path).is_file():
        raise InputError(f"--manifest={path} is not a file; `stress` writes a manifest.json")
    content = files.read_versioned(path, "a stress manifest", FORMAT_VERSION)
    try:
        pairs = sorted((Pair(**pair) for pair in content["pairs"]), key=lambda pair: pair.position)
        for position, group in itertools.groupby(pairs, lambda pair: pair.position):
            _check(path, list(group), scenes[position] if position < len(scenes) else None)
    except (LookupError, TypeError) as error:
        raise InputError(f"{path} is not a stress manifest, or is damaged: {error}") from None
    if not pairs:
        raise InputError(f"{path} holds no pairs")
    return pairs


def _check(path: files.PathLike, pairs: list[Pair], scene: Scene | None) -> None:
    if scene is None or digest(scene) != pairs[0].digest:
        raise InputError(
            f"{path} was mined from other data or another split: scene {pairs[0].scenario_id} "
            "is not in its place"
        )
    own = vehicles(scene)
    for pair in pairs:
        if not INTERVENTIONS[pair.intervention].suits(own[pair.responder], own[pair.actor]):
            raise InputError(
                f"{path}: in scene {scene.id}, tracks {pair.responder} and {pair.actor} do not "
                f"suit {pair.intervention}"
            )
