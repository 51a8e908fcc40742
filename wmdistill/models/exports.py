"""Exports: an Orbax checkpoint of a network's parameters, with all that is needed to rebuild it."""

import dataclasses
import hashlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from wmdistill import files
from wmdistill.errors import DamageError, InputError
from wmdistill.models import planner
from wmdistill.models.arrays import read_arrays, write_arrays
from wmdistill.models.diffusion import model as diffusion_model
from wmdistill.models.diffusion.model import DiffusionModel
from wmdistill.models.diffusion.network import DiffusionNetworkConfig
from wmdistill.models.portable import FILE, to_stablehlo
from wmdistill.models.student import Student
from wmdistill.models.tokens import model as token_model
from wmdistill.models.tokens.model import TokenModel
from wmdistill.models.tokens.network import TokenNetworkConfig
from wmdistill.models.traffic import TrafficModel
from wmdistill.models.world_model import WorldModel
from wmdistill.nn.encoder import OWN_NETWORKS, NetworkConfig

FORMAT_VERSION = 1
Model = Student | TrafficModel


class Kind(NamedTuple):
    title: str  # For messages.
    model: Any
    config: Any
    blank_params: Callable[[Any], Any]


KINDS = {
    "policy": Kind("a policy", Student, NetworkConfig, lambda c: planner.blank_params(c, False)),
    "world_model": Kind(
        "a world model", WorldModel, NetworkConfig, lambda c: planner.blank_params(c, True)
    ),
    "tokens": Kind("a token model", TokenModel, TokenNetworkConfig, token_model.blank_params),
    "diffusion": Kind(
        "a diffusion model", DiffusionModel, DiffusionNetworkConfig, diffusion_model.blank_params
    ),
}


def kind_of(model: Model) -> str:
    return next(name for name, kind in KINDS.items() if isinstance(model, kind.model))


def described(kind: str, config: Any) -> dict[str, Any]:
    """What `rebuilt` needs to know."""
    own = {} if type(config) is KINDS[kind].config else {"class": type(config).__name__}
    return {"kind": kind, "network": dataclasses.asdict(config), **own}


def rebuilt(path: files.PathLike, about: Mapping[str, Any], read: Callable[[Any], Any]) -> Model:
    """From its `kind` and `network`. `read` gets the parameters' shapes, and returns them."""
    if (kind := KINDS.get(about.get("kind", ""))) is None:
        raise InputError(f"{path} is not an export of a policy or a world model")
    if (own := about.get("class")) and own not in OWN_NETWORKS:
        raise InputError(f"{path} has a network of its own: load it from Python that defines {own}")
    try:
        config = OWN_NETWORKS.get(own or "", kind.config)(**about["network"])
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged, or is from a newer wmdistill: {error}") from None
    model: Model = kind.model(read(kind.blank_params(config)), config)
    return model


def fingerprint(model: Any) -> str:
    digest = hashlib.sha256()
    for array in jax.tree.leaves(model):
        digest.update(np.asarray(array).tobytes())
    return digest.hexdigest()[:16]


def save_export(
    path: files.PathLike, model: Model, portable: bool = False, **provenance: Any
) -> None:
    """A `portable` one also has a policy's StableHLO program."""
    files.require_writable(path, directory=True)
    files.require_unused(path)
    manifest = {
        "format_version": FORMAT_VERSION,
        **described(kind_of(model), model.config),
        "fingerprint": fingerprint(model),
        "provenance": provenance,
    }
    with files.staged(path) as draft:
        write_arrays(draft, jax.device_get(model.params), alone=True)
        if portable and isinstance(model, Student):
            (draft / FILE).write_bytes(to_stablehlo(model))
        files.write_json(draft / files.MANIFEST, manifest)


def load_export(place: files.PathLike) -> Model:
    path = files.locate(place)
    if not (path / files.MANIFEST).exists():
        near = files.entries(path) + files.entries(path / "export")
        inside = [str(folder) for folder in near if (folder / files.MANIFEST).exists()]
        fault = "is not an export" if path.exists() else "does not exist"
        raise InputError(f"{path} {fault}" + (f"; try {', '.join(inside)}" if inside else ""))
    manifest = files.read_versioned(path / files.MANIFEST, "an export", FORMAT_VERSION)
    model = rebuilt(path, manifest, lambda blank: jax.device_put(read_arrays(path, blank)))
    if fingerprint(model) != manifest.get("fingerprint"):
        raise DamageError(f"{path} is damaged: its checksum does not match")
    return model


def _load_as(path: files.PathLike, wanted: Any, title: str) -> Any:
    if not isinstance(model := load_export(path), wanted):
        raise InputError(f"{path} is {KINDS[kind_of(model)].title}, not {title}")
    return model


def load_policy(path: files.PathLike) -> Student:
    """An exported student or baseline: a `Policy`, and a function from observation to action."""
    policy: Student = _load_as(path, Student, "a policy")
    return policy


def load_world_model(path: files.PathLike) -> WorldModel:
    """An exported goal-conditioned world model: a `Teacher`, which can be traffic too."""
    model: WorldModel = _load_as(path, WorldModel, "a world model with goals")
    return model


def load_diffusion(path: files.PathLike) -> DiffusionModel:
    model: DiffusionModel = _load_as(path, DiffusionModel, "a diffusion model")
    return model


def load_traffic(path: files.PathLike) -> TrafficModel:
    """An exported world model of any kind, for whatever takes `traffic`."""
    model: TrafficModel = _load_as(path, TrafficModel, "a world model")
    return model
