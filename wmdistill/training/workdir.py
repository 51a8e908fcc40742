"""A run's folder. It belongs to one configuration, and to one process at a time."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from wmdistill import files, settings
from wmdistill.errors import InputError

FORMAT_VERSION = 1
_CONFIG = "config.json"


class Workdir(NamedTuple):
    path: Path

    def checkpoints(self, stage: str) -> Path:
        return self.path / "checkpoints" / stage

    def board(self, stage: str) -> Path:
        return self.path / "tensorboard" / stage

    def export(self, stage: str) -> Path:
        return self.path / "export" / stage

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.json"

    def finished(self) -> dict[str, Any] | None:
        """The metrics of a run that has written them, and still has all its exports."""
        stages = [path.name for path in self.path.glob("checkpoints/*")]
        if self.metrics.exists() and all(self.export(stage).exists() for stage in stages):
            return files.read_versioned(self.metrics, "a run's metrics", FORMAT_VERSION)
        return None

    def write_metrics(self, metrics: Mapping[str, Any]) -> dict[str, Any]:
        content = {"format_version": FORMAT_VERSION, **metrics}
        files.write_json(self.metrics, content)
        return content

    def stored_settings(self) -> dict[str, Any]:
        if not (self.path / _CONFIG).is_file():
            fault = "is not the workdir of a run" if self.path.exists() else "does not exist"
            raise InputError(f"{self.path} {fault}")
        stored = files.read_versioned(self.path / _CONFIG, "a workdir", FORMAT_VERSION)
        return dict(stored["settings"])

    def check(self, wanted: Mapping[str, Any]) -> None:
        """Refuses a folder that holds anything but a run with the `wanted` settings."""
        files.require_writable(self.path, directory=True)
        if not (self.path / _CONFIG).exists():
            # What a shell or a scheduler has put there for the job's output can stay.
            logs = [p.name for p in self.path.glob("*") if p.suffix in (".log", ".out", ".err")]
            hidden = [p.name for p in self.path.glob(".*")]
            files.require_unused(self.path, replaceable=logs + hidden)
        elif changes := settings.differences(self.stored_settings(), wanted):
            raise InputError(
                f"{self.path} holds a run with other settings; choose another workdir, or undo:\n  "
                + "\n  ".join(changes)
            )

    @contextlib.contextmanager
    def claimed(self, wanted: Mapping[str, Any]) -> Iterator[None]:
        with files.locked(self.path, f"another run is at work in {self.path}"):
            self.check(wanted)
            content = {"format_version": FORMAT_VERSION, "settings": wanted}
            files.write_json(self.path / _CONFIG, content)
            yield
