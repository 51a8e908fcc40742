"""The diffusion model as `Traffic`."""

from typing import NamedTuple

import jax
from flax import struct

from wmdistill.models.diffusion.controls import LEG_ACTIONS, LEG_STEPS
from wmdistill.models.diffusion.model import DiffusionModel, first_noise
from wmdistill.models.diffusion.network import Road
from wmdistill.models.diffusion.situation import Situation
from wmdistill.nn.graph import Street
from wmdistill.scene.agents import Array
from wmdistill.scene.log import Log, World
from wmdistill.scene.pool import Roads
from wmdistill.scene.scene import DT, HORIZON
from wmdistill.sim.legs import Legs, TrafficConfig, choose, places
from wmdistill.sim.observation import masked
from wmdistill.sim.protocols import Episode, TrafficInput


class _Carry(NamedTuple):
    street: Street
    road: Road
    temper: Array  # The key of everyone's first noise.
    legs: Legs


class DiffusionTraffic(struct.PyTreeNode):
    """Encodes and samples anew each second, and executes that second.

    The model never sees the `log`, which says who is there, sets signals and moves the rest. It
    plans for driven cars too, as its guess at what they will do. A later plan begins from the same
    noise for the same seconds, so an agent keeps to what it had in mind.
    """

    model: DiffusionModel
    log: Log | None
    config: TrafficConfig | None = struct.field(pytree_node=False, default=TrafficConfig())
    period = LEG_STEPS

    def init(self, roads: Roads, episode: Episode, key: Array) -> _Carry:
        agents = episode.world.agents
        count = places(self.config, agents, len(episode.driven))
        chosen, there = choose(self.config, agents, episode.driven, agents.valid, count)
        street = Street.around(
            roads, episode.scene, masked(agents.take(chosen), there), HORIZON * DT
        )
        return _Carry(street, self.model.read(street), key, Legs.idle(agents, count, self.period))

    def step(self, carry: _Carry, inputs: TrafficInput, key: Array) -> tuple[_Carry, World]:
        legs = jax.lax.cond(inputs.replan, self._replan, lambda *_: carry.legs, carry, inputs, key)
        legs, world = legs.follow(self.log, inputs, key)
        return carry._replace(legs=legs), world

    def _replan(self, carry: _Carry, inputs: TrafficInput, key: Array) -> Legs:
        (agents, signals), seconds = inputs.world, self.model.config.plan_seconds
        chosen, there = choose(
            self.config, agents, inputs.cars, agents.valid, len(carry.legs.agents)
        )
        start = masked(agents.take(chosen), there)
        situation = Situation.unscripted(carry.street, start, signals, seconds)
        noise = first_noise(carry.temper, chosen, seconds, inputs.step // LEG_STEPS)
        controls = self.model.sample(self.model.encode(situation, carry.road), noise, key)
        return carry.legs.begin(chosen, there, situation.path(controls[:LEG_ACTIONS]))
