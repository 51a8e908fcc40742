"""One mesh with two axes. A batch is split along both, and large parameters along the second."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from wmdistill.errors import InputError
from wmdistill.mappings import make_room_for_programs
from wmdistill.settings import bounded

DATA, FSDP = "data", "fsdp"
BATCH = (DATA, FSDP)
_WIDER = 32
# For a program that runs for less time than the CPU compiler would spend on polishing it.
_QUICK_COMPILE = {"xla_backend_optimization_level": 0}


@dataclasses.dataclass(frozen=True)
class MachineConfig:
    """How a run uses its machines. These change a result only by rounding, so a restart may too."""

    fsdp: int = bounded(1, 1)  # Devices that share one copy of the parameters and the optimiser.
    shard_from: int = 2**16  # An array with fewer numbers is not worth sharing.
    micro_batches: int = bounded(1, 1)  # The parts in which a device takes its share of a batch.
    index_workers: int = 0  # Processes that prepare scenes on each host; 0 goes by the data's size.
    save_minutes: float = 10.0  # The most work that a kill can lose.


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def widened(entries: int) -> int:
    """What a device takes at a time, if a CPU core takes so many `entries`."""
    return entries if on_cpu() else _WIDER * entries


def local_mesh(devices: int | None = None) -> Mesh:
    """This process's own devices, for work that needs no other's."""
    return Mesh(np.array(jax.local_devices()[:devices])[:, None], BATCH)


def training_mesh(batch_size: int, config: MachineConfig = MachineConfig()) -> Mesh:
    """All accelerators; or as many CPU devices as divide the batch, since those cost nothing."""
    processes = range(jax.process_count())
    owned = [[d for d in jax.devices() if d.process_index == p] for p in processes]
    choices = [[device for own in owned for device in own]]
    if on_cpu():
        choices += [[d for own in owned for d in own[:n]] for n in range(len(owned[0]), 0, -1)]
    for devices in choices:
        if not (batch_size % (len(devices) * config.micro_batches) or len(devices) % config.fsdp):
            return Mesh(np.array(devices).reshape(-1, config.fsdp), BATCH)
    raise InputError(
        f"there are {jax.device_count()} devices: machine.fsdp ({config.fsdp}) must divide that, "
        f"and each batch_size must be a multiple of it times machine.micro_batches "
        f"({config.micro_batches})"
    )


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def batched(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(BATCH))


def fsdp_specs(tree: Any, config: MachineConfig) -> Any:
    """Each large array is split along its longest axis that divides evenly."""

    def spec(array: Any) -> PartitionSpec:
        even = [size * (size % config.fsdp == 0) for size in array.shape]
        if config.fsdp == 1 or math.prod(array.shape) < config.shard_from or not any(even):
            return PartitionSpec()
        return PartitionSpec(*[None] * even.index(max(even)), FSDP)

    return jax.tree.map(spec, tree)


def on_mesh(specs: Any, mesh: Mesh) -> Any:
    return jax.tree.map(lambda spec: NamedSharding(mesh, spec), specs)


def replicate(tree: Any, mesh: Mesh) -> Any:
    """Every process passes the same values."""
    if not mesh.is_multi_process:
        return jax.device_put(tree, replicated(mesh))
    return jax.tree.map(lambda array: place(array, replicated(mesh)), tree)


def place(array: Any, sharding: NamedSharding) -> jax.Array:
    """Each process takes its devices' parts from its own copy of the whole."""
    whole = np.asarray(array, jax.dtypes.result_type(array))
    return jax.make_array_from_callback(whole.shape, sharding, lambda part: whole[part])


def own_places(mesh: Mesh) -> list[int]:
    """Where this process's devices stand in the order in which a batch is split."""
    return [n for n, d in enumerate(mesh.devices.flat) if d.process_index == jax.process_index()]


def one_each(trees: Mapping[int, Any], mesh: Mesh) -> Any:
    """Gives each of `own_places` its own tree. All have the same shapes, in every process."""

    def join(*blocks: np.ndarray) -> jax.Array:
        placed = [
            jax.device_put(b, mesh.devices.flat[n]) for n, b in zip(trees, blocks, strict=True)
        ]
        shape = (mesh.size * len(blocks[0]), *blocks[0].shape[1:])
        return jax.make_array_from_single_device_arrays(shape, batched(mesh), placed)

    return jax.tree.map(join, *trees.values())


def compiler_options(brief: bool) -> dict[str, Any] | None:
    return _QUICK_COMPILE if brief and on_cpu() else None


def map_batch(
    function: Callable[..., Any], mesh: Mesh, shared: int, brief: bool = False
) -> Callable[..., Any]:
    """Compiles `function` for each device's share of its last argument; those before are whole.

    Left to itself, the compiler gathers whole batches around indexed reads of the pool.
    """
    specs = (PartitionSpec(),) * shared + (PartitionSpec(BATCH),)
    return jax.jit(
        jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=specs[-1], check_vma=False),
        in_shardings=on_mesh(specs, mesh),
        out_shardings=batched(mesh),
        compiler_options=compiler_options(brief),
    )


def map_entries(
    function: Callable[..., Any],
    mesh: Mesh,
    shared: Sequence[Any],
    entries: Sequence[Any],
    per_device: int = 1,
    brief: bool = False,
) -> Any:
    """`function(*shared, *entry)` for each entry, stacked. One size of batch compiles once."""
    make_room_for_programs()
    count, size = len(jax.tree.leaves(entries)[0]), widened(per_device) * mesh.size
    compiled, copies = _over_entries(function, mesh, len(shared), brief), replicate(shared, mesh)

    def run(batch: np.ndarray) -> Any:
        own = jax.tree.map(lambda field: field[batch], entries)
        return compiled(*copies, jax.device_put(own, batched(mesh)))

    results = [run(batch) for batch in np.resize(np.arange(count), (-(-count // size), size))]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)


@functools.cache
def _over_entries(
    function: Callable[..., Any], mesh: Mesh, shared: int, brief: bool
) -> Callable[..., Any]:
    def batch(*arguments: Any) -> Any:
        return jax.vmap(functools.partial(function, *arguments[:-1]))(*arguments[-1])

    return map_batch(batch, mesh, shared, brief)
