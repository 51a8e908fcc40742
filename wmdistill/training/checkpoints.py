"""One stage's Orbax checkpoints. Each describes itself, so that it can be exported alone."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

import orbax.checkpoint as ocp

from wmdistill import files
from wmdistill.errors import InputError
from wmdistill.models.exports import KINDS, Model, save_export
from wmdistill.models.planner import blank_params
from wmdistill.nn.encoder import NetworkConfig
from wmdistill.training.step import TrainState
from wmdistill.training.workdir import Workdir

FORMAT_VERSION = 1
_LOST_PROGRESS = 0.5  # Its weight beside failures, of which a timid policy has few.


class Checkpoints:
    def __init__(self, directory: Path, read_only: bool = False) -> None:
        self.directory = directory
        options = ocp.CheckpointManagerOptions(
            create=not read_only, read_only=read_only, cleanup_tmp_directories=not read_only
        )
        self._manager = ocp.CheckpointManager(directory.resolve(), options=options)

    def close(self) -> None:
        self._manager.close()

    def steps(self) -> list[int]:
        return sorted(self._manager.all_steps())

    def save(
        self, state: TrainState, kind: str, network: NetworkConfig, tuning: dict[str, Any] | None
    ) -> None:
        """`tuning` is how the parameters drove on the tuning scenes."""
        about = {
            "format_version": FORMAT_VERSION,
            "kind": kind,
            "network": dataclasses.asdict(network),
            "tuning": tuning,
        }
        items = ocp.args.Composite(
            about=ocp.args.JsonSave(about),
            params=ocp.args.StandardSave(state.params),
            optimiser=ocp.args.StandardSave(state.optimiser),
        )
        self._manager.save(int(state.step), args=items, force=True)
        self._manager.wait_until_finished()

    def about(self, step: int) -> dict[str, Any]:
        path = self.directory / str(step) / "about" / "metadata"
        return files.read_versioned(path, "a checkpoint", FORMAT_VERSION)

    def best_step(self) -> int:
        """By its failures and its progress in tuning; of equals, the last."""

        def rank(step: int) -> tuple[float, int]:
            tuning = self.about(step)["tuning"]
            if not tuning:
                return 0, -step
            return (tuning["failure_rate"] or 0) - _LOST_PROGRESS * tuning["progress"], -step

        return min(self.steps(), key=rank)

    def restore(self, step: int, like: TrainState) -> TrainState:
        """On the devices of `like`, wherever it was saved."""
        self.about(step)
        restored = self._read(step, params=like.params, optimiser=like.optimiser)
        return TrainState(like.step + step, restored.params, restored.optimiser)

    def model(self, step: int) -> Model:
        about = self.about(step)
        network = NetworkConfig(**about["network"])
        blank = blank_params(network, anchored=about["kind"] == "world_model")
        return KINDS[about["kind"]](self._read(step, params=blank).params, network)

    def _read(self, step: int, **like: Any) -> Any:
        items = {name: ocp.args.StandardRestore(tree) for name, tree in like.items()}
        try:
            return self._manager.restore(step, args=ocp.args.Composite(**items))
        # Orbax reports a failed read as a bare Exception.
        except Exception as error:
            raise InputError(
                f"the checkpoint {self.directory / str(step)} is damaged; move it away to go on "
                f"from the one before ({str(error)[:160]})"
            ) from None


def export_checkpoint(workdir: Workdir, stage: str, step: int | None, output: Path) -> int:
    """Returns the step, which is by default the best."""
    seed, directory = workdir.stored_settings()["seed"], workdir.checkpoints(stage)
    if not any(directory.glob("[0-9]*[0-9]")):
        raise InputError(f"{workdir.path} has no checkpoint of the {stage} stage")
    with contextlib.closing(Checkpoints(directory, read_only=True)) as kept:
        step = kept.best_step() if step is None else step
        if step not in kept.steps():
            listed = ", ".join(map(str, kept.steps()))
            raise InputError(f"--step={step} is not kept for the {stage} stage, only: {listed}")
        save_export(output, kept.model(step), stage=stage, step=step, seed=seed)
    return step
