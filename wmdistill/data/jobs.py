"""One job for each scene of an input. The dear part of a job runs in a worker process."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from wmdistill.data.census import take_census
from wmdistill.data.discovery import Input
from wmdistill.data.readers import tfrecord, womd
from wmdistill.errors import InputError
from wmdistill.extras import needs
from wmdistill.scene.scene import Scene

# A scene, a fault, or what gives a scene and adds to a list of notes.
type Work = Scene | InputError | Callable[[list[str]], Scene]


class Job(NamedTuple):
    work: Work
    place: str
    bytes_read: int  # Of its input.


class Done(NamedTuple):
    scene: Scene | InputError
    census: dict[str, int]
    digest: bytes
    notes: list[str]


def require_reader(format: str) -> None:
    if format == "interaction":
        with needs("interaction", "reading INTERACTION"):
            import wmdistill.data.readers.interaction
    elif format == "argoverse":
        with needs("argoverse", "reading Argoverse 2"):
            import wmdistill.data.readers.argoverse
    elif format == "table":
        with needs("tables", "reading tables of tracks"):
            import wmdistill.data.readers.own_logs  # noqa: F401


def jobs_of(source: Input, notes: Counter[str]) -> Iterator[Job]:
    """A fault that hides the rest of the input is its last job."""
    size, place = sum(path.stat().st_size for path in source.paths), str(source.paths[0])
    try:
        if source.format == "womd":
            for record in tfrecord.read_records(source.paths[0]):
                work = functools.partial(womd.read_record, record)
                yield Job(work, record.place, record.file_offset)
        elif source.format == "argoverse":
            yield Job(functools.partial(_argoverse_scene, source), place, size)
        else:
            for scene in _cut_scenes(source, notes):
                yield Job(scene, place, size)
    except InputError as error:
        yield Job(error, place, size)


def _argoverse_scene(source: Input, notes: list[str]) -> Scene:
    from wmdistill.data.readers import argoverse

    assert source.map
    return argoverse.read_scene(source.paths[0], source.map)


def _cut_scenes(source: Input, notes: Counter[str]) -> Iterator[Scene]:
    if source.format == "interaction":
        from wmdistill.data.readers import interaction

        assert source.map
        return interaction.read_scenes(source.paths, source.name, source.map, notes)
    from wmdistill.data.readers import own_logs

    return own_logs.read_scenes(source.paths[0], source.name, source.map, notes)


def run_job(work: Work) -> Done:
    notes: list[str] = []
    try:
        scene = work(notes) if callable(work) else work
    except InputError as error:
        scene = error
    if isinstance(scene, InputError):
        return Done(scene, {}, b"", [])
    return Done(scene, take_census(scene), scene.digest(), notes)
