"""What several commands share."""

import contextlib
import gc
import os
import re
import warnings
from pathlib import Path

from absl import flags

from wmdistill import cluster
from wmdistill.errors import InputError

_DEVICES = "jax_num_cpu_devices"
_MAX_CPU_DEVICES = 16


def require(given: flags.FlagValues, *names: str) -> None:
    for name in names:
        flags.register_validator(name, lambda value: value is not None, "it is required", given)


def define_cluster(given: flags.FlagValues) -> None:
    flags.DEFINE_string("coordinator", None, "HOST:PORT of process 0, for several.", given)
    flags.DEFINE_integer("processes", None, "With --coordinator: how many.", 1, None, given)
    flags.DEFINE_integer("process", None, "With --coordinator: which this is.", 0, None, given)
    flags.DEFINE_bool("distributed", False, "Asks Slurm or Cloud TPU for those three.", given)


def start_jax(given: flags.FlagValues) -> None:
    """Joins the other processes, if the flags name any, and sets up the devices and the cache."""
    if "coordinator" in given:
        _join(given.coordinator, given.processes, given.process, given.distributed)
    gc.set_threshold(50_000)  # Tracing makes many objects and little garbage.
    _use_all_cores()
    _cache_compilations()


def _join(coordinator: str | None, processes: int | None, process: int | None, ask: bool) -> None:
    missing = [coordinator, processes, process].count(None)
    if missing not in ((3,) if ask else (0, 3)):
        raise InputError("give all of --coordinator, --processes and --process, or --distributed")
    if coordinator and not re.fullmatch(r".+:\d{1,5}", coordinator):
        raise InputError(f"--coordinator={coordinator} is not HOST:PORT")
    if ask or coordinator:
        cluster.join(coordinator, processes, process)


def _use_all_cores() -> None:
    """XLA leaves most cores idle on small operations, unless each core is a device."""
    import jax
    import loky

    if "device_count" in os.environ.get("XLA_FLAGS", "") or jax.config.values[_DEVICES] > 0:
        return
    cores = min(cluster.gather(min(loky.cpu_count(), _MAX_CPU_DEVICES)))
    # A program that has used JAX already keeps its devices.
    with contextlib.suppress(RuntimeError):
        jax.config.update(_DEVICES, cores)


def _cache_compilations() -> None:
    import jax

    # JAX compiles again what a kill or a full disk has left unreadable, and needs no help.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    if jax.config.values["jax_compilation_cache_dir"] is None:
        caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(caches / "wmdistill"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)
