"""Outputs that appear whole or not at all, on a disk or in a bucket."""

import contextlib
import glob
import json
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from etils import epath

from wmdistill.errors import DamageError, InputError

type PathLike = str | os.PathLike[str]
MANIFEST = "wmdistill.json"  # A data set or an export opens once this file is in its folder.
_DRAFT = ".draft-"


def in_bucket(path: PathLike) -> bool:
    return os.fspath(path).startswith("gs://")


def locate(path: PathLike) -> epath.Path:
    """On a disk, or in a Google Cloud Storage bucket."""
    if not in_bucket(path):
        return epath.Path(local(path))
    import fsspec.config

    # Orbax and other hosts write there too, so a remembered listing would be wrong.
    fsspec.config.conf.setdefault("gcs", {})["use_listings_cache"] = False
    return epath.Path(path)


def absolute(path: PathLike) -> epath.Path:
    # epath would resolve a bucket's name as a folder on the disk.
    return locate(path if in_bucket(path) else local(path).resolve())


def local(path: PathLike) -> Path:
    if "://" in os.fspath(path):
        raise InputError(f"{path}: this must be a path on a disk")
    return Path(path)


def entries(directory: epath.Path) -> list[epath.Path]:
    """None, for a folder that is not there."""
    return sorted(directory.iterdir()) if directory.is_dir() else []


def below(source: Path) -> list[Path]:
    """A file; or all in a folder and its folders, linked ones too, that are not hidden."""
    if not source.exists():
        raise InputError(f"{source} does not exist")
    if not source.is_dir():
        return [source]
    names = sorted(glob.glob("**", root_dir=source, recursive=True))  # noqa: PTH207
    return [source / name for name in names if not (source / name).is_dir()]


def require_unused(place: PathLike, replaceable: Collection[str] = ()) -> None:
    directory = locate(place)
    names = (p.name for p in entries(directory) if not p.name.startswith(_DRAFT))
    is_file = directory.exists() and not directory.is_dir()
    if is_file or any(name not in replaceable for name in names):
        raise InputError(f"{directory} already exists: remove it, or choose another output")


def require_writable(place: PathLike, directory: bool) -> None:
    """Fails before the work whose result is to go to `place`, not after it."""
    path = locate(place)
    if path.exists() and path.is_dir() != directory:
        raise InputError(f"{path} exists and is not a {'folder' if directory else 'file'}")
    if in_bucket(path):
        return
    parent = _nearest_folder(Path(path))
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"cannot write {path}: {parent} is not a writable folder")


def _nearest_folder(path: Path) -> Path:
    return path if path.is_dir() else next(p for p in path.resolve().parents if p.exists())


@contextlib.contextmanager
def staged(path: PathLike) -> Iterator[Path]:
    """Yields where to write a file or a folder, which becomes `path` if the block succeeds."""
    near = None if in_bucket(path) else _nearest_folder(local(path).resolve())
    with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=near) as room:
        draft = Path(room) / (absolute(path).name or "root")
        yield draft
        if near is None:
            _upload(draft, locate(path))
        else:
            _move(draft, Path(path).resolve())


def _manifest_last(folder: Path) -> list[Path]:
    return sorted(folder.iterdir(), key=lambda entry: entry.name == MANIFEST)


def _move(draft: Path, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if draft.is_dir() and path.is_dir():
        # The folder itself stays: it may be a mount, or a shell's place.
        for entry in _manifest_last(draft):
            entry.replace(path / entry.name)
    else:
        draft.replace(path)


def _upload(draft: Path, path: epath.Path) -> None:
    if draft.is_dir():
        for entry in _manifest_last(draft):
            _upload(entry, path / entry.name)
    else:
        with draft.open("rb") as source, path.open("wb") as target:
            shutil.copyfileobj(source, target)


def remove_drafts(directory: epath.Path) -> None:
    """Those that a killed process left. Nobody else may be at work in the folder."""
    for entry in entries(directory):
        if entry.name.startswith(_DRAFT):
            entry.rmtree()


def room_for(path: Path) -> Path:
    """A hidden folder on the same disk, for work on `path` that is to outlive an interruption."""
    path = path.resolve()
    return _nearest_folder(path) / f"{_DRAFT}{path.name}-{zlib.crc32(bytes(path)):08x}"


@contextlib.contextmanager
def writing(what: str) -> Iterator[None]:
    """Names what a full disk has stopped. TensorStore reports that as a ValueError."""
    try:
        yield
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error)[:300]
        if code := re.search(r"os_error_code='(\d+)'", str(error)):
            cause = os.strerror(int(code[1]))
        raise OSError(f"cannot write {what}: {cause}. What was saved before is whole") from None


def write_json(path: PathLike, content: Any) -> None:
    text = json.dumps(content, indent=2, allow_nan=False) + "\n"
    with writing(os.fspath(path)), staged(path) as draft:
        draft.write_text(text)


def read_versioned(path: PathLike, what: str, version: int) -> dict[str, Any]:
    """A JSON object that carries the `format_version` of the stored thing that it describes."""
    try:
        content: dict[str, Any] = json.loads(locate(path).read_bytes())
        found = content["format_version"]
    except FileNotFoundError, ValueError, KeyError, TypeError:
        raise DamageError(f"{path} is damaged, or does not belong to {what}") from None
    if found != version:
        raise InputError(
            f"{path} belongs to {what} of format {found}, and this wmdistill reads format "
            f"{version}: upgrade wmdistill"
        )
    return content
