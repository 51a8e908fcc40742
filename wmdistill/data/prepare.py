"""From log files to a prepared data set."""

import hashlib
import itertools
import os
import re
import shutil
import zlib
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Executor
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import loky

from wmdistill import files
from wmdistill.data.discovery import Input, find_inputs
from wmdistill.data.jobs import Done, Work, jobs_of, require_reader, run_job
from wmdistill.errors import InputError
from wmdistill.locks import locked
from wmdistill.parallel import ordered_map, serve_parent
from wmdistill.progress import progress_bar

if TYPE_CHECKING:
    from wmdistill.data.journal import Journal

_VALIDATION_SHARE = 0.1  # Of the recordings that no folder, list or flag assigns.
_WORTH_KEEPING = 2000  # Scenes. After an error, less work than this is thrown away.


def prepare(
    source: Path,
    output: Path,
    split: str | None = None,
    map_path: Path | None = None,
    skip_corrupt: bool = False,
) -> dict[str, Any]:
    """Reads a file, or all below a folder, and returns a summary. `split` overrides all others."""
    if split is not None and (not re.fullmatch(r"[A-Za-z]\w*", split, re.ASCII) or split == "all"):
        raise InputError(f"--split={split}: use letters, digits and _, and not the name 'all'")
    inputs, ignored = find_inputs(source, map_path)
    inputs = [found._replace(split=split or found.split) for found in inputs]
    files.require_writable(output, directory=True)
    files.require_unused(output)
    workers = loky.cpu_count()
    with loky.ProcessPoolExecutor(
        workers, initializer=serve_parent, initargs=(os.getpid(),)
    ) as executor:
        # The workers start while the readers and TFDS are being imported.
        executor.submit(run_job, InputError())
        for format in {found.format for found in inputs}:
            require_reader(format)
        from wmdistill.data.journal import Journal

        room = files.room_for(output)
        with locked(room, f"another prepare is writing {output}"):
            journal = Journal(room, _identity(inputs))
            try:
                _fill(journal, inputs, executor, 4 * workers, skip_corrupt)
                if not journal.scenes:
                    raise InputError(f"{source} holds no scene that can be read")
            except InputError:
                if journal.scenes < _WORTH_KEEPING:
                    shutil.rmtree(room)
                raise
            examples = ", ".join(path.name for path in ignored[:3])
            notes = Counter({f"files passed over: they are not logs ({examples})": len(ignored)})
            summary = journal.finish(output, notes)
            shutil.rmtree(room)
    return summary | {"resumed": journal.resumed}


def _identity(inputs: list[Input]) -> str:
    """Work is resumed only for the same files, unchanged, going to the same splits."""
    digest = hashlib.sha256()
    for found in inputs:
        stats = [(str(p.resolve()), p.stat()) for p in found.files if p.exists()]
        marks = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats]
        digest.update(repr((found.name, found.split, marks)).encode())
    return digest.hexdigest()[:16]


class _Ticket(NamedTuple):
    """What stays behind while a job is with a worker."""

    after: tuple[int, int]
    split: str | None
    place: str
    bytes_read: int
    notes: Counter[str] | None  # Set only on the ticket that ends an input, which has no scene.


def _fill(
    journal: Journal, inputs: list[Input], executor: Executor, ahead: int, skip_corrupt: bool
) -> None:
    sizes = [sum(path.stat().st_size for path in found.paths) for found in inputs]
    ends = list(itertools.accumulate(sizes))
    first_input, first_job = journal.position
    tickets: deque[_Ticket] = deque()

    def work() -> Iterator[Work]:
        for number, found in enumerate(inputs[first_input:], first_input):
            notes: Counter[str] = Counter()
            for count, job in enumerate(jobs_of(found, notes), 1):
                if (number, count) > (first_input, first_job):
                    read = ends[number] - sizes[number] + job.bytes_read
                    tickets.append(_Ticket((number, count), found.split, job.place, read, None))
                    yield job.work
            tickets.append(_Ticket((number + 1, 0), None, "", ends[number], notes))
            yield InputError()

    with progress_bar("prepare", ends[-1], "B", unit_scale=True, delay=0.5) as bar:
        for done in ordered_map(executor, run_job, work(), ahead):
            ticket = tickets.popleft()
            if ticket.notes is not None:
                journal.note(ticket.notes)
            elif not isinstance(done.scene, InputError):
                journal.add(ticket.split or _assign(done), done, ticket.place)
            elif skip_corrupt:
                journal.skip(done.scene)
            else:
                raise done.scene
            journal.advance(ticket.after)
            bar.set_postfix_str(f"{journal.scenes} scenes", refresh=False)
            bar.update(ticket.bytes_read - bar.n)


def _assign(done: Done) -> str:
    """By the recording's name alone, so that more input never moves a recording."""
    assert not isinstance(done.scene, InputError)
    if done.census["history_only"] and done.scene.id.removesuffix("@0") == done.scene.recording:
        return "test"
    share = zlib.crc32(done.scene.recording.encode()) / 2**32
    return "validation" if share < _VALIDATION_SHARE else "train"
