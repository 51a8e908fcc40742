"""A data set in the making. It grows by batches of scenes, and outlives an interruption."""

import hashlib
import json
import shutil
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from wmdistill import files
from wmdistill.data.dataset import ShardWriter, assemble
from wmdistill.data.jobs import Done
from wmdistill.errors import InputError
from wmdistill.scene.scene import Scene

# Batches grow with the data set: a small one loses little, and a large one has few files.
_SMALLEST_BATCH, _LARGEST_BATCH = 64, 1024
_FAULTS_KEPT = 100


class Journal:
    """`position` is the input, and the job in it, that comes next."""

    def __init__(self, directory: Path, identity: str) -> None:
        self._directory = directory / identity
        self.position = (0, 0)
        self.scenes = self.resumed = 0
        self._census: dict[str, Counter[str]] = defaultdict(Counter)
        self._shards: dict[str, list[tuple[Path, int]]] = defaultdict(list)
        self._notes: Counter[str] = Counter()
        self._faults: list[str] = []
        self._split_of: dict[str, str] = {}
        self._ids: set[str] = set()
        self._digest = hashlib.sha256()
        self._writers: dict[str, ShardWriter] = {}
        self._entries: list[dict[str, Any]] = []
        self._batches = 0
        for other in directory.glob("[0-9a-f]*"):
            if other != self._directory:
                shutil.rmtree(other)
        self._directory.mkdir(exist_ok=True)
        while (path := self._directory / f"{self._batches}.json").exists():
            batch = json.loads(path.read_bytes())
            for entry in batch["entries"]:
                self._count(entry)
            self._close_batch(batch)
        self.resumed = self.scenes

    def add(self, split: str, done: Done, place: str) -> None:
        scene = done.scene
        assert isinstance(scene, Scene)
        if (other := self._split_of.get(scene.recording, split)) != split:
            raise InputError(
                f"{place}: {scene.recording} would be in both {other} and {split}; remove one copy"
            )
        if split not in self._writers:
            self._writers[split] = ShardWriter(self._shard(split))
        self._writers[split].add(scene)
        names = {"split": split, "id": scene.id, "recording": scene.recording}
        self._enter(**names, census=done.census, digest=done.digest.hex(), notes=done.notes)

    def skip(self, fault: InputError) -> None:
        self._enter(fault=str(fault), notes=["records or files left out: they cannot be read"])

    def note(self, notes: Counter[str]) -> None:
        if notes:
            self._enter(notes=notes)

    def advance(self, position: tuple[int, int]) -> None:
        self.position = position
        if len(self._entries) >= min(max(self.scenes // 2, _SMALLEST_BATCH), _LARGEST_BATCH):
            self._commit()

    def finish(self, output: Path, notes: Counter[str]) -> dict[str, Any]:
        """Moves the data set to `output`, and returns its summary."""
        self._commit()
        splits = {split: dict(census) for split, census in self._census.items()}
        summary = {"splits": splits, "notes": dict(self._notes + notes), "faults": self._faults}
        # The shards are about to move, so there is nothing left to resume.
        (self._directory / "0.json").unlink()
        with files.staged(output) as draft:
            assemble(draft, self._shards, {"fingerprint": self._digest.hexdigest()[:16], **summary})
        return summary

    def _shard(self, split: str) -> Path:
        return self._directory / f"{self._batches}.{split}.shard"

    def _enter(self, **entry: Any) -> None:
        self._entries.append(entry)
        self._count(entry)

    def _count(self, entry: dict[str, Any]) -> None:
        self._notes.update(entry["notes"])
        if "fault" in entry and len(self._faults) < _FAULTS_KEPT:
            self._faults.append(entry["fault"])
        if split := entry.get("split"):
            self.scenes += 1
            self._census[split].update(entry["census"])
            self._split_of[entry["recording"]] = split
            self._digest.update(f"{split}{entry['digest']}".encode())
            if entry["id"] in self._ids:
                self._notes["scenes kept although an earlier one has their id"] += 1
            self._ids.add(entry["id"])

    def _commit(self) -> None:
        while self._writers:
            self._writers.popitem()[1].close()
        batch = {"position": self.position, "entries": self._entries}
        files.write_json(self._directory / f"{self._batches}.json", batch)
        self._close_batch(batch)

    def _close_batch(self, batch: dict[str, Any]) -> None:
        lengths = Counter(entry["split"] for entry in batch["entries"] if "split" in entry)
        for split, length in lengths.items():
            self._shards[split].append((self._shard(split), length))
        self.position, self._entries = tuple(batch["position"]), []
        self._batches += 1
