"""The one training loop: rounds of updates, with metrics, tuning and checkpoints."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from tensorboardX import SummaryWriter

from wmdistill import sharding
from wmdistill.errors import InputError
from wmdistill.models.exports import Model, kind_of
from wmdistill.progress import progress_bar
from wmdistill.scene.agents import Array
from wmdistill.training.checkpoints import Checkpoints
from wmdistill.training.feed import Feed
from wmdistill.training.objective import Metrics, Objective
from wmdistill.training.step import OptimiserConfig, compile_round, initial_state
from wmdistill.training.workdir import Workdir

_LOGS_PER_STAGE = 200


class Stage(NamedTuple):
    name: str
    start: Model  # With its first parameters.
    objective: Objective
    optimiser: OptimiserConfig
    key: Array


class Loop(NamedTuple):
    """What the stages of one run share."""

    workdir: Workdir
    feed: Feed
    mesh: Mesh
    tune: Callable[[Model], dict[str, Any] | None]
    checkpoints: int

    def run(self, stage: Stage) -> tuple[Model, int]:
        """Trains from the newest checkpoint on. Returns the best model, and its step."""
        with contextlib.closing(Checkpoints(self.workdir.checkpoints(stage.name))) as kept:
            done = max(kept.steps(), default=0)
            if done < stage.optimiser.steps:
                self._train(stage, kept, done)
            best = kept.best_step()
            return kept.model(best), best

    def _train(self, stage: Stage, kept: Checkpoints, done: int) -> None:
        steps, updates = stage.optimiser.steps, stage.objective.updates
        rounds = steps // updates
        saves = set(np.ceil(np.linspace(0, rounds, self.checkpoints + 1)[1:]).astype(int))
        state = initial_state(stage.start.params, stage.optimiser, self.mesh)
        if done:
            state = kept.restore(done, state)
        advance = compile_round(stage.optimiser, self.mesh)
        objective, key = sharding.replicate((stage.objective, stage.key), self.mesh)
        # Scalars past the checkpoint were lost with the run that wrote them.
        board = SummaryWriter(str(self.workdir.board(stage.name)), purge_step=done + 1)
        with board, progress_bar(stage.name, steps, "update", initial=done) as bar:
            unread: list[Metrics] = []
            shown: dict[str, str] = {}
            for round in range(done // updates + 1, rounds + 1):
                state, metrics = advance(state, objective, self.feed.pool(round - 1, rounds), key)
                unread.append(metrics)
                if round % max(rounds // _LOGS_PER_STAGE, 1) and round not in saves:
                    continue
                step, scalars, unread = round * updates, _means(unread), []
                if not np.isfinite([scalars["gradient_norm"], scalars.get("loss", 0)]).all():
                    raise InputError(
                        f"the {stage.name} stage diverged by update {step}, and that state was "
                        "not saved; try a lower learning rate"
                    )
                shown["loss"] = f"{scalars.get('loss', np.nan):.3f}"
                if round in saves:
                    tuning = self.tune(stage.start.replace(params=state.params))
                    kept.save(state, kind_of(stage.start), stage.start.config, tuning)
                    if tuning and tuning["failure_rate"] is not None:
                        scalars |= {f"tuning/{name}": value for name, value in tuning.items()}
                        shown["fails"] = f"{tuning['failure_rate']:.1%}"
                for name, value in scalars.items():
                    board.add_scalar(name, value, step)
                bar.set_postfix(shown, refresh=False)
                bar.update(step - bar.n)


def _means(metrics: list[Metrics]) -> dict[str, float]:
    sums = jax.tree.map(lambda *parts: float(np.sum(parts)), *jax.device_get(metrics))
    return {name: total / count for name, (total, count) in sums.items() if count}
