"""The one training loop: rounds of updates, with metrics, tuning and checkpoints.

Rounds are queued a stretch of about a second at a time. Between stretches the processes vote on
whether to save or to stop. The clock decides when that happens, and never what is learned.
"""

import contextlib
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from wmdistill import cluster, sharding, stopping
from wmdistill.mappings import make_room_for_programs
from wmdistill.models.exports import Model
from wmdistill.progress import notify, progress_bar
from wmdistill.training.board import Board, means
from wmdistill.training.checkpoints import Checkpoints
from wmdistill.training.divergence import require_sound
from wmdistill.training.feed import Feed, Hand
from wmdistill.training.objective import Metrics, Objective
from wmdistill.training.step import Learner, OptimiserConfig, TrainState
from wmdistill.training.workdir import Workdir

_LOGS_PER_STAGE = 200
_STRETCH = 1.0  # s

type Tuner = Callable[[Model], dict[str, Any]]  # A checkpoint's figures on the tuning scenes.


class Stage(NamedTuple):
    name: str
    kind: str  # Of model, as in an export.
    network: Any  # Its settings.
    make_params: jax.tree_util.Partial
    objective: Objective
    optimiser: OptimiserConfig
    key: jax.Array
    frozen: tuple[str, ...] = ()
    example_size: int = 1

    def learner(self, mesh: Mesh, machine: sharding.MachineConfig) -> Learner:
        return Learner(self.optimiser, mesh, machine, self.frozen, self.example_size)

    @property
    def inputs(self) -> tuple[Objective, np.ndarray]:
        """What every device gets a copy of."""
        return self.objective, np.asarray(jax.random.key_data(self.key))


class Loop(NamedTuple):
    """What the stages of one run share."""

    workdir: Workdir
    feed: Feed
    mesh: Mesh
    machine: sharding.MachineConfig
    checkpoints: int
    profile: str | None = None  # A folder for a trace of one stretch of each stage.

    def run(self, stage: Stage, tune: Tuner) -> tuple[Model, int]:
        """Trains from the newest sound checkpoint on. Returns the best model, and its step."""
        make_room_for_programs()
        kept = Checkpoints(self.workdir.checkpoints(stage.name))
        learner = stage.learner(self.mesh, self.machine)
        state = kept.newest(learner.blank_state(stage.make_params)) if kept.steps() else None
        steps = stage.optimiser.steps
        if state is None or int(state.step) < steps or not kept.is_tuned(steps):
            state = state or learner.initial_state(stage.make_params)
            with contextlib.ExitStack() as stack:
                _Training(self, stage, learner, kept, state, stack).run(tune)
        return kept.best()


class _Vote(NamedTuple):
    stop: bool
    save: bool
    ready: bool  # The next round's scenes are on this process's devices.
    stretch: int  # rounds


class _Training:
    def __init__(
        self,
        loop: Loop,
        stage: Stage,
        learner: Learner,
        kept: Checkpoints,
        state: TrainState,
        stack: contextlib.ExitStack,
    ) -> None:
        self._loop, self._stage, self._learner, self._kept = loop, stage, learner, kept
        self._state, self._saved = state, int(state.step)
        steps, self._updates = stage.optimiser.steps, stage.objective.updates
        self._round, self._rounds = self._saved // self._updates, steps // self._updates
        self._turns = min(loop.feed.turns(steps * stage.optimiser.batch_size), self._rounds)
        spaced = np.ceil(np.linspace(0, self._rounds, loop.checkpoints + 1)[1:])
        self._candidates = {int(round) * self._updates for round in spaced}
        self._objective, self._key = sharding.replicate(stage.inputs, loop.mesh)
        self._programs: dict[int, Any] = {}
        self._unlogged: list[Metrics] = []
        self._stretch, self._stretches, self._waited = 1, 0, 0.0
        self._began = self._saved_at = time.monotonic()
        if (share := loop.feed.share_seen(self._turns)) < 1:
            notify(f"The {stage.name} stage is long enough to see {share:.1%} of the scenes.")
        board = Board(loop.workdir.board(stage.name), self._saved)
        self._board = stack.enter_context(contextlib.closing(board))
        bar = progress_bar(stage.name, steps, "update", initial=self._saved)
        self._bar, self._shown = stack.enter_context(bar), dict[str, str]()
        stack.callback(stopping.set_unsaved, False)

    @property
    def _step(self) -> int:
        return self._round * self._updates

    def run(self, tune: Tuner) -> None:
        self._keep_candidate(tune)
        while self._round < self._rounds:
            turn, began = self._round * self._turns // self._rounds, time.monotonic()
            hand = self._loop.feed.hand(turn, self._turns, _STRETCH)
            self._waited += time.monotonic() - began
            overdue = began - self._saved_at > 60 * self._loop.machine.save_minutes
            own = _Vote(stopping.requested(), overdue, hand is not None, self._stretch)
            stop, save, ready, stretch = zip(*cluster.gather(own), strict=True)
            if any(stop) or any(save):
                self._save()
            if any(stop):
                raise KeyboardInterrupt
            if hand and all(ready):
                self._advance(hand, min(self._round + min(stretch), self._next_pause(turn)))
                self._keep_candidate(tune)

    @property
    def _log_period(self) -> int:
        return max(self._rounds // _LOGS_PER_STAGE, 1)

    def _next_pause(self, turn: int) -> int:
        """The next round that brings new scenes, a line on the board or a candidate."""
        return min(
            -(-(turn + 1) * self._rounds // self._turns),
            (self._round // self._log_period + 1) * self._log_period,
            min(step for step in self._candidates if step > self._step) // self._updates,
        )

    def _advance(self, hand: Hand, until: int) -> None:
        inputs = self._objective, hand.data, self._key
        if hand.level not in self._programs:
            self._save()  # A compiler cannot be interrupted.
            self._programs[hand.level] = self._learner.round.lower(self._state, *inputs).compile()
            cluster.gather(None)  # A first collective does not wait long for a slower compiler.
        self._stretches += 1
        traced = self._loop.profile if self._stretches == 2 else None
        reports, began = [], time.monotonic()
        with (
            jax.profiler.trace(f"{traced}/{self._stage.name}")
            if traced
            else contextlib.nullcontext()
        ):
            for _ in range(self._round, until):
                self._state, report = self._programs[hand.level](self._state, *inputs)
                reports.append(report)
            require_sound(self._stage.name, self._step, reports, hand)
        stopping.set_unsaved(True)
        self._stretch = max(int(len(reports) * _STRETCH / (time.monotonic() - began)), 1)
        self._round = until
        self._unlogged += [report.metrics for report in reports]
        if until % self._log_period == 0 or until == self._rounds:
            self._log()

    def _log(self) -> None:
        scalars, self._unlogged = means(self._unlogged), []
        self._shown["loss"] = f"{scalars.get('loss', np.nan):.3f}"
        if self._loop.feed.streams:
            scalars["input_wait"] = self._waited / (time.monotonic() - self._began)
            self._shown["input_wait"] = f"{scalars['input_wait']:.1%}"
        self._board.add(self._step, scalars)
        self._bar.set_postfix(self._shown, refresh=False)
        self._bar.update(self._step - self._bar.n)

    def _save(self) -> None:
        if self._step > self._saved:
            self._kept.save(self._state, self._stage.kind, self._stage.network)
            self._kept.prune(self._candidates)
            self._board.flush()
        self._saved, self._saved_at = self._step, time.monotonic()
        stopping.set_unsaved(False)

    def _keep_candidate(self, tune: Tuner) -> None:
        """It is saved first, so that a stop need not wait for the drive."""
        if self._step not in self._candidates:
            return
        self._save()
        if not self._kept.is_tuned(self._step):
            figures = tune(self._kept.model(self._step))
            self._kept.record_tuning(self._step, figures)
            known = {f"tuning/{n}": value for n, value in figures.items() if value is not None}
            self._board.add(self._step, known)
            if figures.get("failure_rate") is not None:
                self._shown["fails"] = f"{figures['failure_rate']:.1%}"
                self._bar.set_postfix(self._shown, refresh=False)
