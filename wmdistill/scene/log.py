"""What was logged, the future included. Only teachers, log replay and anchored traffic hold it."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import struct

from wmdistill.scene import ragged
from wmdistill.scene.agents import Agents, Array
from wmdistill.scene.scene import STEPS

MIN_AGENT_SLOTS = 32
MIN_SIGNAL_SLOTS = 8


class World(NamedTuple):
    """Everything that changes, at one step."""

    agents: Agents  # [A]
    signals: Array  # [G], SignalState


def run_ends(agents: Agents) -> np.ndarray:
    """For each state [T, A], the last step before a gap or a jump in heading; -1 if invalid."""
    steady = agents.cos[:-1] * agents.cos[1:] + agents.sin[:-1] * agents.sin[1:] > np.cos(0.6)
    goes_on = np.pad(agents.valid[:-1] & agents.valid[1:] & steady, ((0, 1), (0, 0)))
    stops = np.where(goes_on, STEPS, np.arange(STEPS)[:, None])
    return np.where(agents.valid, np.minimum.accumulate(stops[::-1])[::-1], -1).astype(np.int8)


class SceneLog(NamedTuple):
    agents: Agents  # [T, A]
    run_end: np.ndarray  # [T, A]
    signals: np.ndarray  # [T, G]


class Log(struct.PyTreeNode):
    """The logs of several scenes, with their agents and signals side by side."""

    agents: Agents
    run_ends: Array
    signals: Array
    agent_rows: ragged.Rows
    signal_rows: ragged.Rows

    @classmethod
    def join(cls, logs: Sequence[SceneLog]) -> Log:
        counts = [log.run_end.shape[1] for log in logs]
        # The last slot is free in every scene, for an agent that is made up.
        agent_rows = ragged.Rows.of(counts, max(MIN_AGENT_SLOTS, max(counts) + 1))
        signal_rows = ragged.Rows.of([log.signals.shape[1] for log in logs], MIN_SIGNAL_SLOTS)
        spare = max(agent_rows.width, signal_rows.width)
        agents, ends, signals = ragged.concatenate(logs, axis=1, spare=spare)
        return cls(agents, ends, signals, agent_rows, signal_rows)

    def world(self, scene: Array, step: Array) -> World:
        """Past the end of the log, its last step."""
        step = jnp.clip(step, 0, STEPS - 1)
        agents = self.agent_rows.window(self.agents, scene, step)
        signals = self.signal_rows.window(self.signals, scene, step)
        return World(
            agents._replace(valid=agents.valid & self.agent_rows.mask(scene)),
            signals * self.signal_rows.mask(scene),
        )

    def state(self, scene: Array, agent: Array, step: Array) -> Agents:
        """`agent` and `step` broadcast."""
        state = self.agents.take(self._place(scene, agent, step))
        return state._replace(valid=state.valid & (agent < self.agent_rows.count[scene]))

    def run_end(self, scene: Array, agent: Array, step: Array) -> Array:
        end = self.run_ends[self._place(scene, agent, step)].astype(jnp.int32)
        return jnp.where(agent < self.agent_rows.count[scene], end, -1)

    def _place(self, scene: Array, agent: Array, step: Array) -> tuple[Array, Array]:
        return jnp.clip(step, 0, STEPS - 1), self.agent_rows.start[scene] + agent
