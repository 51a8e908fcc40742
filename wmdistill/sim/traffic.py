"""Traffic that does not react to anyone."""

from typing import Any

from flax import struct

from wmdistill.scene.agents import Array, with_rates
from wmdistill.scene.log import Log, World
from wmdistill.scene.pool import Roads
from wmdistill.scene.scene import DT
from wmdistill.sim.protocols import Episode, TrafficInput


class LogReplay(struct.PyTreeNode):
    log: Log
    period = 1

    def init(self, roads: Roads, episode: Episode, key: Array) -> Any:
        return ()

    def step(self, carry: Any, inputs: TrafficInput, key: Array) -> tuple[Any, World]:
        return carry, self.log.world(inputs.scene, inputs.step + 1)


class ConstantVelocity(struct.PyTreeNode):
    """Agents keep their velocity and signals their state. It needs no log."""

    period = 1

    def init(self, roads: Roads, episode: Episode, key: Array) -> Any:
        return ()

    def step(self, carry: Any, inputs: TrafficInput, key: Array) -> tuple[Any, World]:
        agents = inputs.world.agents
        moved = agents._replace(x=agents.x + agents.vx * DT, y=agents.y + agents.vy * DT)
        return carry, inputs.world._replace(agents=with_rates(agents, moved))


def background(log: Log | None, inputs: TrafficInput, key: Array) -> World:
    """Where a model leaves the agents that it does not move: replayed, or else coasting."""
    return (ConstantVelocity() if log is None else LogReplay(log)).step((), inputs, key)[1]
