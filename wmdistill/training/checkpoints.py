"""One stage's checkpoints. Each describes itself, so that it can be exported alone."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from etils import epath

from wmdistill import cluster, files, sharding
from wmdistill.errors import DamageError, InputError
from wmdistill.models.arrays import read_arrays, write_arrays
from wmdistill.models.exports import Model, described, rebuilt, save_export
from wmdistill.progress import notify
from wmdistill.training.objective import TRAINING_ONLY
from wmdistill.training.step import TrainState
from wmdistill.training.workdir import Workdir

FORMAT_VERSION = 1
_ABOUT, _TUNING = "about.json", "tuning.json"
_LOST_PROGRESS = 0.5  # Its weight beside failures, of which a timid policy has few.


class Checkpoints(NamedTuple):
    """Every process calls each method. The primary does the listing, since others' may be stale."""

    directory: epath.Path

    def steps(self) -> list[int]:
        def listed() -> list[int]:
            folders = [path for path in files.entries(self.directory) if path.name.isdigit()]
            # On a disk, a checkpoint gets its name only when it is whole.
            whole = [p for p in folders if not files.in_bucket(p) or (p / _ABOUT).exists()]
            return sorted(int(path.name) for path in whole)

        return cluster.at_primary(listed)

    def save(self, state: TrainState, kind: str, network: Any) -> None:
        step, parts = int(state.step), _parts(state)
        final = self.directory / str(step)
        # A bucket cannot rename a folder in one step.
        draft = final if files.in_bucket(final) else self.directory / "unfinished"
        cluster.at_primary(lambda: draft.rmtree(missing_ok=True))
        sums = cluster.gather({part: _checksum(tree) for part, tree in parts.items()})
        about = {
            "format_version": FORMAT_VERSION,
            **described(kind, network),
            "checksums": {part: sum(own[part] for own in sums) % 2**32 for part in parts},
        }
        for part, tree in parts.items():
            write_arrays(draft / part, tree, alone=False)

        def finish() -> None:
            files.write_json(draft / _ABOUT, about)
            if draft != final:
                draft.rename(final)

        cluster.at_primary(finish)

    def prune(self, keep: set[int]) -> None:
        """The newest two stay in any case: one to go on from, and one should that be damaged."""
        spare = [self.directory / str(step) for step in self.steps()[:-2] if step not in keep]

        def remove() -> None:
            for path in spare:
                (path / _ABOUT).unlink(missing_ok=True)
                path.rmtree()

        cluster.at_primary(remove)

    def newest(self, blank: TrainState) -> TrainState | None:
        """On the devices of `blank`, wherever it was saved."""

        def read(step: int) -> TrainState:
            parts = {part: self._read(step, part, like) for part, like in _parts(blank).items()}
            params, optimiser = parts.pop("params"), parts.pop("optimiser")
            return TrainState(step, params | parts, optimiser)

        state = self._first_sound(self.steps()[::-1], read)
        return state and jax.tree.map(lambda a, b: sharding.place(a, b.sharding), state, blank)

    def is_tuned(self, step: int) -> bool:
        return cluster.at_primary(lambda: self._tuning(step) is not None)

    def record_tuning(self, step: int, figures: dict[str, Any]) -> None:
        """Makes it a candidate for the export. A run that does not tune has no `figures`."""
        content = {"format_version": FORMAT_VERSION, **figures}
        cluster.at_primary(lambda: files.write_json(self.directory / str(step) / _TUNING, content))

    def ranking(self) -> list[int]:
        """By failures and progress in tuning, or for a model that has none by its ADE.

        Of equals the last comes first, and those that are not tuned come after all others.
        """

        def rank(step: int) -> tuple[float, int]:
            if (tuning := self._tuning(step)) is None:
                return np.inf, -step
            if "progress" not in tuning:
                return tuning.get("ade") or 0, -step
            failures = tuning.get("failure_rate") or 0
            return failures - _LOST_PROGRESS * tuning["progress"], -step

        steps = self.steps()
        return cluster.at_primary(lambda: sorted(steps, key=rank))

    def best(self) -> tuple[Model, int]:
        found = self._first_sound(self.ranking(), lambda step: (self.model(step), step))
        if found is None:
            raise InputError(f"every checkpoint in {self.directory} is damaged")
        return found

    def model(self, step: int) -> Model:
        read = functools.partial(self._read, step, "params")
        return rebuilt(self.directory / str(step), self._about(step), read)

    def _about(self, step: int) -> dict[str, Any]:
        path = self.directory / str(step) / _ABOUT
        return files.read_versioned(path, "a checkpoint", FORMAT_VERSION)

    def _tuning(self, step: int) -> dict[str, Any] | None:
        try:
            path = self.directory / str(step) / _TUNING
            return files.read_versioned(path, "a checkpoint", FORMAT_VERSION)
        except DamageError:
            return None

    def _read(self, step: int, part: str, like: Any) -> Any:
        expected, path = self._about(step).get("checksums", {}), self.directory / str(step) / part
        tree = read_arrays(path, like)
        if _checksum(tree) != expected.get(part):
            raise DamageError(f"{path} is damaged: its checksum does not match")
        return tree

    def _first_sound[Value](self, steps: list[int], read: Callable[[int], Value]) -> Value | None:
        for step in steps:
            found, fault = None, None
            try:
                found = read(step)
            except DamageError as error:
                fault = str(error)
            if not (fault := next(filter(None, cluster.gather(fault)), None)):
                return found
            aside = cluster.at_primary(functools.partial(self._set_aside, step))
            notify(f"{fault}\nIts files are kept in {aside}, and the run goes on without it.")
        return None

    def _set_aside(self, step: int) -> epath.Path:
        names = (self.directory / f"{step}.damaged-{count}" for count in itertools.count(1))
        aside = next(path for path in names if not path.exists())
        (self.directory / str(step)).rename(aside)
        return aside


def _parts(state: TrainState) -> dict[str, Any]:
    """What only training needs is stored apart, so that `params` are exactly the model's."""
    params = dict(state.params)
    branch = {TRAINING_ONLY: params.pop(TRAINING_ONLY)} if TRAINING_ONLY in params else {}
    return {"params": params, "optimiser": state.optimiser, **branch}


def _checksum(tree: Any) -> int:
    """The sum of all words that this process writes, to which any sharding adds up."""
    total = 0
    for leaf in jax.tree.leaves(tree):
        parts = [leaf]
        if isinstance(leaf, jax.Array):
            parts = [shard.data for shard in leaf.addressable_shards if shard.replica_id == 0]
        total += sum(
            int(np.ravel(np.asarray(p)).view(np.uint32).sum(dtype=np.uint32)) for p in parts
        )
    return total % 2**32


def export_checkpoint(
    workdir: Workdir, stage: str | None, step: int | None, output: files.PathLike
) -> tuple[str, int]:
    """Returns the stage and the step: by default the job's last, and the best."""
    stored = workdir.stored_settings()
    job = stored.get("config.job", "distillation")
    stage = stage or ("student" if job == "distillation" else job)
    seed, kept = stored["seed"], Checkpoints(workdir.checkpoints(stage))
    if not (ranking := kept.ranking()):
        raise InputError(f"{workdir.path} has no checkpoint of the {stage} stage")
    step = ranking[0] if step is None else step
    if step not in ranking:
        listed = ", ".join(map(str, sorted(ranking)))
        raise InputError(f"--step={step} is not kept for the {stage} stage, only: {listed}")
    save_export(output, kept.model(step), portable=True, stage=stage, step=step, seed=seed)
    return stage, step
