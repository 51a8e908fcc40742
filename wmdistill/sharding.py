"""One mesh with one axis: episodes and examples are split along it, and all else is replicated."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from wmdistill.errors import InputError

DATA = "data"
# For a program that runs for less time than the CPU compiler would spend on polishing it.
_QUICK_COMPILE: dict[str, Any] = {"xla_backend_optimization_level": 0}
if jax.__version_info__ < (0, 11):  # Later compilers refuse this option.
    _QUICK_COMPILE["xla_cpu_use_fusion_emitters"] = False


def make_mesh(devices: int | None = None) -> Mesh:
    return Mesh(np.array(jax.devices()[:devices]), (DATA,))


def mesh_for_batch(size: int) -> Mesh:
    """All accelerators; or as many CPU devices as divide the batch, since those cost nothing."""
    count = jax.device_count()
    if jax.default_backend() == "cpu":
        return make_mesh(max(n for n in range(1, count + 1) if size % n == 0))
    if size % count:
        raise InputError(f"each batch_size must be a multiple of the {count} devices")
    return make_mesh()


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def batched(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(DATA))


def replicate(tree: Any, mesh: Mesh) -> Any:
    return jax.device_put(tree, replicated(mesh))


def per_device(function: Callable[..., Any], mesh: Mesh, shared: int, out: Any) -> Any:
    """Runs `function` on each device's share of its last argument; the `shared` before are whole.

    Left to itself, the compiler gathers whole batches around indexed reads of the pool.
    """
    specs = (PartitionSpec(),) * shared + (PartitionSpec(DATA),)
    return jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=out, check_vma=False)


def compiler_options(brief: bool) -> dict[str, Any] | None:
    return _QUICK_COMPILE if brief and jax.default_backend() == "cpu" else None


def map_batch(
    function: Callable[..., Any], mesh: Mesh, shared: int, brief: bool = False
) -> Callable[..., Any]:
    """Compiles a function from a batch to a batch, which needs no communication."""
    return jax.jit(
        per_device(function, mesh, shared, PartitionSpec(DATA)),
        in_shardings=(replicated(mesh),) * shared + (batched(mesh),),
        out_shardings=batched(mesh),
        compiler_options=compiler_options(brief),
    )
