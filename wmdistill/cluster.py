"""The processes of one run, and what they tell each other off the devices.

Messages go through the key-value store of `jax.distributed`, so they need no compilation and can be
sent from any thread. Every process must make the same calls on a channel, in the same order.
"""

import collections
import contextlib
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from wmdistill.errors import InputError

_SILENCE = 20  # Seconds without a heartbeat, after which a process counts as dead.
_PATIENCE = 7 * 24 * 3600 * 1000  # ms. A slow process is waited for; the heartbeat finds dead ones.
_sent: collections.Counter[str] = collections.Counter()
_not_joining = threading.Event()
_not_joining.set()


def join(coordinator: str | None, processes: int | None, process: int | None) -> None:
    """With no arguments, JAX asks Slurm, Cloud TPU or Kubernetes for them."""
    _not_joining.clear()
    import jax

    # That service would take SIGTERM for itself.
    jax.config.update("jax_enable_preemption_service", False)
    loopback = coordinator is not None and coordinator.startswith(("localhost:", "127.", "[::1]:"))
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process,
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=coordinator if loopback else None,
            heartbeat_timeout_seconds=_SILENCE,
        )
    except (ValueError, RuntimeError) as error:
        raise InputError(f"cannot join the other processes: {error}") from None
    finally:
        _not_joining.set()


def _state() -> Any:
    """JAX has no public way to the store. Where JAX is not loaded, there is one process."""
    state = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    return state if _not_joining.is_set() and state and state.client else None


def size() -> int:
    return state.num_processes if (state := _state()) else 1


def rank() -> int:
    return state.process_id if (state := _state()) else 0


def own_share(items: Any) -> Any:
    """This process's part of a sequence that all of them have."""
    return items[len(items) * rank() // size() : len(items) * (rank() + 1) // size()]


def is_primary() -> bool:
    """That process prints, and writes all that is not an array."""
    return rank() == 0


def _exchange(value: Any, channel: str, primary_only: bool) -> list[Any]:
    if size() == 1:
        return [value]
    client, number = _state().client, _sent[channel]
    _sent[channel] += 1
    key = f"wmdistill/{channel}/{number}"
    client.key_value_set_bytes(f"{key}/{rank():06d}", pickle.dumps(value))
    client.wait_at_barrier(f"wmdistill/{channel}", _PATIENCE)
    if is_primary() and number:
        client.key_value_delete(f"wmdistill/{channel}/{number - 1}/")
    if primary_only and not is_primary():
        return []
    return [pickle.loads(data) for _, data in sorted(client.key_value_dir_get_bytes(key))]


def gather[Value](value: Value, channel: str = "main") -> list[Value]:
    """Every process's value, in order."""
    return _exchange(value, channel, primary_only=False)


def gather_at_primary[Value](value: Value) -> list[Value]:
    """The same for large values. The other processes get an empty list."""
    return _exchange(value, "main", primary_only=True)


def at_primary[Value](work: Callable[[], Value]) -> Value:
    """Only the primary does the work. All get its result, or its refusal."""
    outcome: Any = None
    try:
        outcome = work() if is_primary() else None
    except (InputError, OSError) as error:
        outcome = error
    outcome = gather(outcome)[0]
    if isinstance(outcome, Exception):
        raise outcome
    result: Value = outcome
    return result


def announce(topic: str, message: str) -> None:
    """Leaves a message that the others find with `announcement`, whatever they are doing."""
    _not_joining.wait(_SILENCE)
    if state := _state():
        with contextlib.suppress(RuntimeError):
            state.client.key_value_set(f"wmdistill/{topic}/{rank()}", message, allow_overwrite=True)


def announcement(topic: str) -> str | None:
    if not (state := _state()):
        return None
    try:
        found = state.client.key_value_dir_get(f"wmdistill/{topic}")
    except RuntimeError:
        return None  # The primary is gone, and JAX is about to end this process for that.
    return min(found)[1] if found else None


def leave(status: int) -> None:
    """Ends this process whatever its threads are doing, together with the others if they come."""
    if state := _state():
        with contextlib.suppress(RuntimeError):
            state.client.wait_at_barrier("wmdistill/leave", 8000)
        if is_primary():
            time.sleep(1)  # A process that outlives the store crashes.
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
