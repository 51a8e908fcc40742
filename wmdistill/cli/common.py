"""What several commands share."""

import contextlib
import os

from absl import flags

_DEVICES = "jax_num_cpu_devices"
_MAX_CPU_DEVICES = 16


def require(given: flags.FlagValues, *names: str) -> None:
    for name in names:
        flags.register_validator(name, lambda value: value is not None, "it is required", given)


def use_all_cores() -> None:
    """XLA leaves most cores idle on small operations, unless each core is a device."""
    import jax
    import loky

    if "device_count" in os.environ.get("XLA_FLAGS", "") or jax.config.values[_DEVICES] > 0:
        return
    cores = min(loky.cpu_count(), _MAX_CPU_DEVICES)
    # A program that has used JAX already keeps its devices.
    with contextlib.suppress(RuntimeError):
        jax.config.update(_DEVICES, cores)
