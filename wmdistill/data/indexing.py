"""Reads scenes and indexes them, on all cores."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

import loky
import numpy as np

from wmdistill import cluster
from wmdistill.parallel import ordered_map, serve_parent
from wmdistill.progress import progress_bar
from wmdistill.scene.capacity import Capacity, Extents, padded
from wmdistill.scene.pool import IndexedScene, Pool, index_scene, join_scenes
from wmdistill.scene.scene import Scene

POOL_SCENES = 256  # On the devices at once, unless it is set otherwise: 0.3 GB of WOMD.
_CHUNK = 16
_MAX_THREADS = 4  # More gain nothing: part of the work holds the interpreter's lock.
_MANY_SCENES = 2048  # Enough to repay the start of processes,
_MAX_PROCESSES = 16  # of which there are so many, unless it is set otherwise.


def index_scenes(
    scenes: Sequence[Scene],
    positions: np.ndarray,
    index: Callable[[Scene], Any] = index_scene,
    workers: int = 0,
    quiet: bool = False,
) -> list[Any]:
    """`workers` are processes, which read for themselves. With 0, a small job gets threads."""
    if not workers and hasattr(scenes, "read") and len(scenes) > _MANY_SCENES:
        workers = _MAX_PROCESSES
    chunks = [positions[at : at + _CHUNK].tolist() for at in range(0, len(positions), _CHUNK)]
    jobs: list[tuple[Sequence[Scene], Sequence[int]]] = [(scenes, chunk) for chunk in chunks]
    if isinstance(scenes, list | tuple):  # A worker is not to be sent all of them each time.
        jobs = [([scenes[at] for at in chunk], range(len(chunk))) for chunk in chunks]
    count, indexed = min(workers or _MAX_THREADS, loky.cpu_count()), []
    executor = _processes(count) if workers else _threads(count)
    with progress_bar("index", len(positions), "scene", leave=False, delay=2, quiet=quiet) as bar:
        for part in ordered_map(executor, functools.partial(_run, index), jobs, 2 * count):
            indexed += part
            bar.update(len(part))
    return indexed


def padded_pools(
    scenes: Sequence[Scene],
    positions: np.ndarray,
    pool_scenes: int = POOL_SCENES,
    index: Callable[[Scene], IndexedScene] = index_scene,
    workers: int = 0,
) -> Iterator[tuple[list[IndexedScene], Pool, bool]]:
    """The fewest pools of about equal size, and whether they are padded to share their shapes."""
    count, capacity = -(-len(positions) // pool_scenes), None
    for part in np.array_split(positions, count) if count else ():
        indexed = index_scenes(scenes, part, index, workers)
        pool = join_scenes(indexed)
        if count > 1:
            capacity = capacity or Capacity(Extents.of(pool), len(part))
            pool = padded(pool, capacity.extents(capacity.level(Extents.of(pool))))
        yield indexed, pool, count > 1
        del indexed, pool  # Before the next is loaded.


def own_pools(
    scenes: Sequence[Scene], positions: np.ndarray | None, *options: Any
) -> Iterator[tuple[list[IndexedScene], Pool, bool]]:
    """`padded_pools` of this process's share of the `positions`, or of all the scenes."""
    own = cluster.own_share(np.arange(len(scenes)) if positions is None else positions)
    return padded_pools(scenes, own, *options)


def _run(index: Callable[[Scene], Any], job: tuple[Any, Sequence[int]]) -> list[Any]:
    scenes, positions = job
    # A stored split can read ahead.
    read: Iterable[Scene] = (
        scenes.read(positions) if hasattr(scenes, "read") else (scenes[at] for at in positions)
    )
    return [index(scene) for scene in read]


@functools.cache
def _threads(count: int) -> Executor:
    return ThreadPoolExecutor(count)


@functools.cache
def _processes(count: int) -> Executor:
    executor: Executor = loky.ProcessPoolExecutor(
        count, initializer=serve_parent, initargs=(os.getpid(),), env={"JAX_PLATFORMS": "cpu"}
    )
    return executor
