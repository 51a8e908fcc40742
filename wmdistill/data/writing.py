"""Writes scenes that were made here as a data set."""

import shutil
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from wmdistill import files
from wmdistill.data.jobs import run_job
from wmdistill.locks import locked
from wmdistill.scene.scene import Scene


def write_scenes(output: Path, scenes: Iterable[tuple[str, Scene]]) -> int:
    """Each comes with its split. Returns their number; with none, nothing is written."""
    from wmdistill.data.journal import Journal

    files.require_writable(output, directory=True)
    files.require_unused(output)
    room = files.room_for(output)
    with locked(room, f"another command is writing {output}"):
        try:
            shutil.rmtree(room / "0", ignore_errors=True)  # What a killed run left.
            journal = Journal(room, "0")
            for split, scene in scenes:
                journal.add(split, run_job(scene), scene.id)
                journal.advance(journal.position)
            if journal.scenes:
                journal.finish(output, Counter())
        finally:
            shutil.rmtree(room)
    return journal.scenes
