"""A stage's scalars, for TensorBoard."""

import time
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from etils import epath
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary

from wmdistill import cluster, files
from wmdistill.training.objective import Metrics

_FLUSH = 10.0  # s


def means(metrics: list[Metrics]) -> dict[str, float]:
    sums = jax.tree.map(lambda *parts: float(np.sum(parts)), *jax.device_get(metrics))
    return {name: total / count for name, (total, count) in sums.items() if count}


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
