"""Reads scenes and indexes them, on all cores."""

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

import loky
import numpy as np

from wmdistill.parallel import ordered_map, serve_parent
from wmdistill.progress import progress_bar
from wmdistill.scene.pool import index_scene
from wmdistill.scene.scene import Scene

_CHUNK = 16
_MAX_THREADS = 4  # More gain nothing: part of the work holds the interpreter's lock.


def index_scenes(
    scenes: Sequence[Scene],
    positions: np.ndarray,
    index: Callable[[Scene], Any] = index_scene,
    workers: int = 0,
    quiet: bool = False,
) -> list[Any]:
    """`workers` are processes, which read for themselves. With none, threads do the work."""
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
