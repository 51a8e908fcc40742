"""Exports: an Orbax checkpoint of a network's parameters, with all that is needed to rebuild it."""

import dataclasses
import hashlib
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from wmdistill import files
from wmdistill.errors import InputError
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


def save_export(path: Path, model: Model, **provenance: Any) -> None:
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
        with ocp.StandardCheckpointer() as checkpointer:
            checkpointer.save(draft, jax.device_get(model.params))
        files.write_json(draft / files.MANIFEST, manifest)


def load_export(path: str | os.PathLike[str]) -> Model:
    path = Path(path)
    if not (path / files.MANIFEST).is_file():
        inside = sorted(str(found.parent) for found in path.glob(f"*/{files.MANIFEST}"))
        inside += sorted(str(found.parent) for found in path.glob(f"export/*/{files.MANIFEST}"))
        fault = "is not an export" if path.exists() else "does not exist"
        raise InputError(f"{path} {fault}" + (f"; try {', '.join(inside)}" if inside else ""))
    manifest = files.read_versioned(path / files.MANIFEST, "an export", FORMAT_VERSION)
    if manifest.get("kind") not in KINDS:
        raise InputError(f"{path} is not an export of a policy or a world model")
    try:
        network = NetworkConfig(**manifest["network"])
        blank = blank_params(network, anchored=manifest["kind"] == "world_model")
        with ocp.StandardCheckpointer() as checkpointer:
            params = checkpointer.restore(path.resolve(), blank)
    # Orbax reports a failed read as a bare Exception.
    except Exception as error:
        raise InputError(f"the export in {path} is damaged: {str(error)[:200]}") from None
    model = KINDS[manifest["kind"]](jax.device_put(params), network)
    if fingerprint(model) != manifest.get("fingerprint"):
        raise InputError(f"the export in {path} is damaged: its checksum does not match")
    return model


def load_policy(path: str | os.PathLike[str]) -> Student:
    """An exported student or baseline: a `Policy`, and a function from observation to action."""
    model = load_export(path)
    if not isinstance(model, Student):
        raise InputError(f"{path} is a world model, not a policy")
    return model


def load_world_model(path: str | os.PathLike[str]) -> WorldModel:
    """An exported world model: a `Teacher`, and the model behind `LearnedTraffic`."""
    model = load_export(path)
    if not isinstance(model, WorldModel):
        raise InputError(f"{path} is a policy, not a world model")
    return model
