"""A run's folder. It belongs to one configuration, and to one run at a time."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from etils import epath

from wmdistill import files, settings
from wmdistill.errors import InputError
from wmdistill.locks import locked

FORMAT_VERSION = 1
_CONFIG = "config.json"


class Workdir(NamedTuple):
    path: epath.Path

    def checkpoints(self, stage: str) -> epath.Path:
        return self.path / "checkpoints" / stage

    def board(self, stage: str) -> epath.Path:
        return self.path / "tensorboard" / stage

    def export(self, stage: str) -> epath.Path:
        return self.path / "export" / stage

    @property
    def metrics(self) -> epath.Path:
        return self.path / "metrics.json"

    def is_started(self) -> bool:
        return (self.path / _CONFIG).exists()

    def has_export(self, stage: str) -> bool:
        return (self.export(stage) / files.MANIFEST).exists()

    def finished(self) -> dict[str, Any] | None:
        """The metrics of a run that has written them, and still has all its exports."""
        stages = [path.name for path in files.entries(self.path / "checkpoints")]
        if self.metrics.exists() and all(map(self.has_export, stages)):
            return files.read_versioned(self.metrics, "a run's metrics", FORMAT_VERSION)
        return None

    def write_metrics(self, metrics: Mapping[str, Any]) -> dict[str, Any]:
        content = {"format_version": FORMAT_VERSION, **metrics}
        files.write_json(self.metrics, content)
        return content

    def stored_settings(self) -> dict[str, Any]:
        if not self.is_started():
            fault = "is not the workdir of a run" if self.path.exists() else "does not exist"
            raise InputError(f"{self.path} {fault}")
        stored = files.read_versioned(self.path / _CONFIG, "a workdir", FORMAT_VERSION)
        return dict(stored["settings"])

    def check(self, wanted: Mapping[str, Any]) -> None:
        """Refuses a folder that holds anything but a run with the `wanted` settings."""
        files.require_writable(self.path, directory=True)
        if not self.is_started():
            # What a shell or a scheduler has put there for the job's output can stay.
            names = [path.name for path in files.entries(self.path)]
            harmless = [n for n in names if n.endswith((".log", ".out", ".err")) or n[0] == "."]
            files.require_unused(self.path, replaceable=harmless)
        elif changes := settings.differences(self.stored_settings(), wanted):
            other = "data" if changes[0].startswith("data:") else "settings"
            raise InputError(
                f"{self.path} holds a run with other {other}; choose another workdir, or undo:\n  "
                + "\n  ".join(changes)
            )

    @contextlib.contextmanager
    def claimed(self, wanted: Mapping[str, Any]) -> Iterator[None]:
        with locked(self.path, f"another run is at work in {self.path}"):
            self.check(wanted)
            for folder in (self.path, self.path / "export"):
                files.remove_drafts(folder)
            content = {"format_version": FORMAT_VERSION, "settings": wanted}
            files.write_json(self.path / _CONFIG, content)
            yield
