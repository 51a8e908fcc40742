"""Keeps a second writer out of a folder. A lock does not outlive its process."""

import contextlib
import fcntl
import threading
import time
import uuid
from collections.abc import Iterator

from etils import epath

from wmdistill import files
from wmdistill.errors import InputError

_RENEWAL = 3.0  # Seconds. A bucket takes one write a second to an object.
_MISSED_RENEWALS = 7


def locked(directory: files.PathLike, refusal: str) -> contextlib.AbstractContextManager[None]:
    """Makes the folder, and raises `refusal` if it is taken."""
    path = files.locate(directory) / ".lock"
    return leased(path, refusal) if files.in_bucket(path) else _flocked(path, refusal)


@contextlib.contextmanager
def _flocked(path: epath.Path, refusal: str) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(refusal) from None
        yield


@contextlib.contextmanager
def leased(path: epath.Path, refusal: str, renewal: float = _RENEWAL) -> Iterator[None]:
    """A bucket has no locks, so the holder keeps changing a file. No clocks are compared."""

    def content() -> str | None:
        try:
            return path.read_text()
        except FileNotFoundError:
            return None

    def renew() -> str:
        path.write_text(mark := uuid.uuid4().hex)
        return mark

    def require_unchanged(mark: str, renewals: int) -> None:
        for _ in range(renewals):
            time.sleep(renewal)
            if content() not in (mark, None):
                raise InputError(refusal)

    def hold() -> None:
        while not released.wait(renewal):
            with contextlib.suppress(OSError):
                renew()

    if (found := content()) is not None:
        require_unchanged(found, _MISSED_RENEWALS)
    # Of two that start at once, the later write stands.
    require_unchanged(renew(), 1)
    released, holder = threading.Event(), threading.Thread(target=hold, daemon=True)
    holder.start()
    try:
        yield
    finally:
        released.set()
        holder.join()
        path.unlink(missing_ok=True)
