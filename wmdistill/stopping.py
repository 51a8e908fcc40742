"""Ends all of a run's processes when one is signalled, or fails.

A thread does it, since the main one may be compiling, or waiting for another process. After a
signal it waits only while the training loop has updates that it has yet to save.
"""

import contextlib
import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Iterator

from wmdistill import cluster
from wmdistill.errors import InputError, MissingExtraError

_POLL = 0.25  # s
_REPEAT = 3.0  # Seconds after which a second Ctrl-C is a person's, and not a launcher's echo.
_requested, _unsaved = threading.Event(), threading.Event()


def requested() -> bool:
    return _requested.is_set()


def set_unsaved(unsaved: bool) -> None:
    (_unsaved.set if unsaved else _unsaved.clear)()


@contextlib.contextmanager
def watched(program: str, interrupted: str) -> Iterator[None]:
    """For a command's main thread. `interrupted` is the message to end with after a signal."""
    reader, writer = socket.socketpair()
    reader.settimeout(_POLL)
    writer.setblocking(False)
    # The wake-up socket hears of a signal at once, and a handler only between two lines of Python.
    wakeup = signal.set_wakeup_fd(writer.fileno())
    handlers = {s: signal.signal(s, lambda *_: None) for s in (signal.SIGINT, signal.SIGTERM)}
    watcher = threading.Thread(target=_watch, args=(reader, program, interrupted), daemon=True)
    watcher.start()
    try:
        yield
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt) and requested():
            watcher.join()
        elif cluster.size() > 1:
            cluster.announce("failure", f"process {cluster.rank()}: {_described(error)}")
            watcher.join(30)
        raise
    finally:
        signal.set_wakeup_fd(wakeup)
        for number, handler in handlers.items():
            signal.signal(number, handler)
        writer.close()
        watcher.join()
        reader.close()


def _described(error: BaseException) -> str:
    if isinstance(error, InputError | OSError | MissingExtraError):
        return str(error)
    traceback.print_exception(error)
    return f"it failed, or lost another process: {type(error).__name__}: {str(error)[:300]}"


def _watch(reader: socket.socket, program: str, interrupted: str) -> None:
    def end(message: str, status: int) -> None:
        print(f"\n{program}: {message}", file=sys.stderr)
        cluster.leave(status)

    number, since = 0, 0.0
    while True:
        with contextlib.suppress(TimeoutError):
            if not (heard := reader.recv(1)):
                return
            if heard[0] == signal.SIGINT and number and time.monotonic() - since > _REPEAT:
                os._exit(128 + number)
            if heard[0] in (signal.SIGINT, signal.SIGTERM) and not number:
                number, since = heard[0], time.monotonic()
                cluster.announce("signal", str(number))
        if not number and (elsewhere := cluster.announcement("signal")):
            number, since = int(elsewhere), time.monotonic()
        if failure := cluster.announcement("failure"):
            end(failure, 1)
        if number:
            _requested.set()
            if not _unsaved.is_set():
                end(interrupted, 128 + number)
