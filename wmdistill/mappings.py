"""Keeps a long-lived process within Linux's limit on memory mappings.

A CPU program takes some for each of its kernels: thousands in all, of the usual 65,530. Past the
limit, XLA aborts the process.
"""

from pathlib import Path

import jax

_OWN, _LIMIT = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")
_SHARE = 1 / 3  # The rest is for the next few programs, and a copy while one is being cached.


def make_room_for_programs() -> None:
    """Drops those that are compiled, if they take too many. They are traced again when needed."""
    if _LIMIT.exists() and _OWN.read_bytes().count(b"\n") > _SHARE * int(_LIMIT.read_text()):
        jax.clear_caches()
