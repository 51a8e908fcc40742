"""WOMD `Scenario` records by scene id, read one at a time in any order."""

import os
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from wmdistill import files
from wmdistill.data.readers import tfrecord
from wmdistill.data.readers.womd_schema import Scenario, ScenarioName
from wmdistill.errors import InputError
from wmdistill.progress import progress_bar


class _Place(NamedTuple):
    path: Path
    offset: int
    length: int


class ScenarioFiles:
    def __init__(self, source: Path) -> None:
        if (source / files.MANIFEST).exists():
            raise InputError(
                f"{source} is a prepared data set; give the TFRecords it was made from"
            )
        paths = [path for path in files.below(source) if tfrecord.is_shard(path)]
        if not paths:
            raise InputError(f"{source} holds no TFRecord files of WOMD Scenario messages")
        self._places: dict[str, _Place] = {}
        # A compressed file cannot be entered in the middle, so its records are kept here.
        self._spool = tempfile.NamedTemporaryFile()  # noqa: SIM115
        with progress_bar("list", len(paths), "file", leave=False, delay=2) as bar:
            for path in paths:
                self._add(path)
                bar.update()
        self._spool.flush()

    def _add(self, path: Path) -> None:
        for record in tfrecord.read_records(path):
            if record.fault:
                raise InputError(f"{record.place} {record.fault}")
            try:
                name = ScenarioName.FromString(record.payload).scenario_id.decode()
            except DecodeError, UnicodeDecodeError:
                name = ""
            if not name:
                raise InputError(f"{record.place} is not a Scenario; a tf.Example will not do")
            if record.payload_offset is None:
                place = _Place(Path(self._spool.name), self._spool.tell(), len(record.payload))
                self._spool.write(record.payload)
            else:
                place = _Place(path, record.payload_offset, len(record.payload))
            self._places.setdefault(name, place)

    def close(self) -> None:
        self._spool.close()

    def __len__(self) -> int:
        return len(self._places)

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def read(self, name: str) -> Any:
        path, offset, length = self._places[name]
        with path.open("rb") as file:
            try:
                return Scenario.FromString(os.pread(file.fileno(), length, offset))
            except DecodeError:
                raise InputError(f"scene {name} in {path} is not a WOMD Scenario") from None
