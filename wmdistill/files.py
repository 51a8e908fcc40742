"""Outputs that appear whole or not at all."""

import contextlib
import fcntl
import json
import os
import tempfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from wmdistill.errors import InputError

MANIFEST = "wmdistill.json"  # A data set or an export opens once this file is in its folder.
_DRAFT = ".draft-"


def require_unused(directory: Path, replaceable: Collection[str] = ()) -> None:
    names = (p.name for p in directory.glob("*") if not p.name.startswith(_DRAFT))
    if directory.is_file() or any(name not in replaceable for name in names):
        raise InputError(f"{directory} already exists: remove it, or choose another output")


def require_writable(path: Path, directory: bool) -> None:
    """Fails before the work whose result is to go to `path`, not after it."""
    if path.exists() and path.is_dir() != directory:
        raise InputError(f"{path} exists and is not a {'folder' if directory else 'file'}")
    parent = path if path.is_dir() else _existing_parent(path)
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"cannot write {path}: {parent} is not a writable folder")


def _existing_parent(path: Path) -> Path:
    return next(parent for parent in path.resolve().parents if parent.exists())


@contextlib.contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yields where to write a file or a folder, which becomes `path` if the block succeeds."""
    path = path.resolve()
    near = path if path.is_dir() else _existing_parent(path)
    with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=near) as room:
        draft = Path(room) / path.name
        yield draft
        path.parent.mkdir(parents=True, exist_ok=True)
        if draft.is_dir() and path.is_dir():
            # The folder itself stays: it may be a mount, or a shell's place.
            for entry in sorted(draft.iterdir(), key=lambda entry: entry.name == MANIFEST):
                entry.replace(path / entry.name)
        else:
            draft.replace(path)


def room_for(path: Path) -> Path:
    """A hidden folder on the same disk, for work on `path` that is to outlive an interruption."""
    path = path.resolve()
    mark = zlib.crc32(bytes(path))
    return (path if path.is_dir() else _existing_parent(path)) / f"{_DRAFT}{path.name}-{mark:08x}"


@contextlib.contextmanager
def locked(directory: Path, refusal: str) -> Iterator[None]:
    """Makes the folder, and keeps other processes out. The lock dies with its process."""
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / ".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(refusal) from None
        yield


def write_json(path: Path, content: Any) -> None:
    with staged(path) as draft:
        draft.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n")


def read_versioned(path: Path, what: str, version: int) -> dict[str, Any]:
    """A JSON object that carries the `format_version` of the stored thing that it describes."""
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        found = content["format_version"]
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged, or does not belong to {what}") from None
    if found != version:
        raise InputError(
            f"{path} belongs to {what} of format {found}, and this wmdistill reads format "
            f"{version}: upgrade wmdistill"
        )
    return content
