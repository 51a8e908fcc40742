"""A stage's scalars, for TensorBoard."""

import contextlib
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import jax
import numpy as np
from etils import epath
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary

from wmdistill import cluster, files
from wmdistill.data.readers.tfrecord import read_records
from wmdistill.errors import InputError
from wmdistill.training.objective import Metrics

_FLUSH = 10.0  # s


def means(metrics: list[Metrics]) -> dict[str, float]:
    sums = jax.tree.map(lambda *parts: float(np.sum(parts)), *jax.device_get(metrics))
    return {name: total / count for name, (total, count) in sums.items() if count}


def read_scalars(directory: epath.Path) -> dict[str, np.ndarray]:
    """Each one's steps and values [2, N]. A resumed run's replace those that were lost."""
    scalars: dict[str, dict[int, float]] = {}
    for path in files.entries(directory):
        with contextlib.suppress(InputError):  # A kill cuts the last record off.
            for record in read_records(cast(Path, path)):
                event = Event.FromString(b"" if record.fault else record.payload)
                for value in event.summary.value:
                    scalars.setdefault(value.tag, {})[event.step] = value.simple_value
    return {tag: np.array(sorted(own.items())).T for tag, own in scalars.items()}


class Board:
    """Writes in the caller's thread: a `SummaryWriter` hangs once a full disk has ended its own."""

    def __init__(self, directory: epath.Path, done: int) -> None:
        self._directory, self._flushed, self._writer = directory, time.monotonic(), None
        if cluster.is_primary():
            with files.writing(str(directory)):
                directory.mkdir(parents=True, exist_ok=True)
                self._writer = EventsWriter(str(directory / "events"), f".{done}")
            # It voids the scalars past the checkpoint, which were lost with their run.
            self._write(done + 1, session_log=SessionLog(status=SessionLog.START))

    def add(self, step: int, scalars: Mapping[str, float]) -> None:
        values = [Summary.Value(tag=name, simple_value=value) for name, value in scalars.items()]
        self._write(step, summary=Summary(value=values))
        if time.monotonic() - self._flushed > _FLUSH:
            self.flush()

    def flush(self) -> None:
        self._flushed = time.monotonic()
        if self._writer:
            with files.writing(str(self._directory)):
                self._writer.flush()

    def close(self) -> None:
        if self._writer:
            with files.writing(str(self._directory)):
                self._writer.close()

    def _write(self, step: int, **content: Any) -> None:
        if self._writer:
            with files.writing(str(self._directory)):
                self._writer.write_event(Event(wall_time=time.time(), step=step, **content))
