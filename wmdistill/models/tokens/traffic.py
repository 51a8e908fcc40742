"""The token model as `Traffic`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from wmdistill.models.tokens.frames import history_frames, next_frame
from wmdistill.models.tokens.model import Reading, TokenModel
from wmdistill.models.tokens.network import Memory
from wmdistill.models.tokens.vocabulary import TOKEN_STEPS, token_paths
from wmdistill.nn.graph import Street
from wmdistill.scene.agents import Agents, Array
from wmdistill.scene.log import Log, World
from wmdistill.scene.pool import Roads
from wmdistill.scene.scene import DT, HORIZON
from wmdistill.sim.drivers import on_ground
from wmdistill.sim.legs import Legs, TrafficConfig, choose, places
from wmdistill.sim.protocols import Episode, TrafficInput


class _Carry(NamedTuple):
    reading: Reading
    memory: Memory  # Of the agents in `legs`.
    frame: Agents  # Everyone's last.
    legs: Legs


class TokenTraffic(struct.PyTreeNode):
    """The model never sees the `log`, which says who is there, sets signals and moves the rest.

    It reads driven cars like any other agent, and signals as they stand at each token.
    """

    model: TokenModel
    log: Log | None
    config: TrafficConfig | None = struct.field(pytree_node=False, default=TrafficConfig())
    period = TOKEN_STEPS

    def init(self, roads: Roads, episode: Episode, key: Array) -> _Carry:
        agents, history = episode.world.agents, episode.history
        count = places(self.config, agents, len(episode.driven))
        chosen, there = choose(self.config, agents, episode.driven, agents.valid, count)
        moved = agents.take(chosen)._replace(valid=there)
        reading = self.model.read(Street.around(roads, episode.scene, moved, HORIZON * DT))
        frame = history_frames(history.agents.take(slice(None, None, TOKEN_STEPS))).take(0)
        first = frame.take(chosen)._replace(valid=frame.valid[chosen] & there)
        memory = self.model.recall(reading, first, history.signals[TOKEN_STEPS])
        legs = Legs.idle(agents, count, self.period)._replace(agents=chosen)
        return _Carry(reading, memory, frame, legs)

    def step(self, carry: _Carry, inputs: TrafficInput, key: Array) -> tuple[_Carry, World]:
        memory, frame, legs = jax.lax.cond(
            inputs.replan, lambda: self._replan(carry, inputs, key), lambda: carry[1:]
        )
        legs, world = legs.follow(self.log, inputs, key)
        return _Carry(carry.reading, memory, frame, legs), world

    def _replan(self, carry: _Carry, inputs: TrafficInput, key: Array) -> tuple[Any, ...]:
        agents, memory, before = inputs.world.agents, carry.memory, carry.legs.agents
        chosen, there = choose(self.config, agents, inputs.cars, agents.valid, len(before))
        if len(chosen) < len(agents.x):
            memory = _rearranged(memory, before, chosen)
        frame = next_frame(carry.frame, agents)
        own = frame.take(chosen)._replace(valid=there)
        step: Any = TokenModel.step
        if self.config is None and jax.default_backend() == "cpu":
            # One rollout's edges fit the cache, and those of many do not.
            step = jax.custom_batching.sequential_vmap(step)
        logits, memory = step(self.model, carry.reading, memory, own, inputs.world.signals)
        path = token_paths(self.model.vocabulary, own, self.model.draw(logits, chosen, key))
        path = on_ground(inputs.roads, inputs.scene, own, path)._replace(
            vx=jnp.diff(path.x, axis=0, prepend=own.x[None]) / DT,
            vy=jnp.diff(path.y, axis=0, prepend=own.y[None]) / DT,
        )
        return memory, frame, carry.legs.begin(chosen, there, path)


def _rearranged(memory: Memory, before: Array, now: Array) -> Memory:
    """An agent that is newly chosen has nothing to remember."""
    same = now[:, None] == before
    frames = memory.frames.take((..., same.argmax(axis=1)))
    offers = memory.offers[..., same.argmax(axis=1), :]
    return Memory(frames._replace(valid=frames.valid & same.any(axis=1)), offers)
