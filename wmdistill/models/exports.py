"""Exports: an Orbax checkpoint of a network's parameters, with all that is needed to rebuild it."""

import dataclasses
import hashlib
from typing import Any

import jax
import numpy as np

from wmdistill import files
from wmdistill.errors import DamageError, InputError
from wmdistill.models.arrays import read_arrays, write_arrays
from wmdistill.models.planner import blank_params
from wmdistill.models.student import Student
from wmdistill.models.world_model import WorldModel
from wmdistill.nn.encoder import NetworkConfig

FORMAT_VERSION = 1
Model = Student | WorldModel
KINDS: dict[str, type[Model]] = {"policy": Student, "world_model": WorldModel}


def kind_of(model: Model) -> str:
    return next(name for name, kind in KINDS.items() if isinstance(model, kind))


def fingerprint(model: Model) -> str:
    digest = hashlib.sha256()
    for array in jax.tree.leaves(model.params):
        digest.update(np.asarray(array).tobytes())
    return digest.hexdigest()[:16]


def save_export(path: files.PathLike, model: Model, **provenance: Any) -> None:
    files.require_writable(path, directory=True)
    files.require_unused(path)
    manifest = {
        "format_version": FORMAT_VERSION,
        "kind": kind_of(model),
        "network": dataclasses.asdict(model.config),
        "fingerprint": fingerprint(model),
        "provenance": provenance,
    }
    with files.staged(path) as draft:
        write_arrays(draft, jax.device_get(model.params), alone=True)
        files.write_json(draft / files.MANIFEST, manifest)


def load_export(place: files.PathLike) -> Model:
    path = files.locate(place)
    if not (path / files.MANIFEST).exists():
        near = files.entries(path) + files.entries(path / "export")
        inside = [str(folder) for folder in near if (folder / files.MANIFEST).exists()]
        fault = "is not an export" if path.exists() else "does not exist"
        raise InputError(f"{path} {fault}" + (f"; try {', '.join(inside)}" if inside else ""))
    manifest = files.read_versioned(path / files.MANIFEST, "an export", FORMAT_VERSION)
    if manifest.get("kind") not in KINDS:
        raise InputError(f"{path} is not an export of a policy or a world model")
    try:
        network = NetworkConfig(**manifest["network"])
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged, or is from a newer wmdistill: {error}") from None
    params = read_arrays(path, blank_params(network, anchored=manifest["kind"] == "world_model"))
    model = KINDS[manifest["kind"]](jax.device_put(params), network)
    if fingerprint(model) != manifest.get("fingerprint"):
        raise DamageError(f"{path} is damaged: its checksum does not match")
    return model


def load_policy(path: files.PathLike) -> Student:
    """An exported student or baseline: a `Policy`, and a function from observation to action."""
    model = load_export(path)
    if not isinstance(model, Student):
        raise InputError(f"{path} is a world model, not a policy")
    return model


def load_world_model(path: files.PathLike) -> WorldModel:
    """An exported world model: a `Teacher`, and the model behind `LearnedTraffic`."""
    model = load_export(path)
    if not isinstance(model, WorldModel):
        raise InputError(f"{path} is a policy, not a world model")
    return model
