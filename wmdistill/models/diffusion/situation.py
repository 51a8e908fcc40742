"""What a sample is conditioned on."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from wmdistill.models.diffusion.controls import LEG_STEPS, LEGS, roll_out
from wmdistill.nn.graph import Street
from wmdistill.scene import geometry
from wmdistill.scene.agents import Agents, Array
from wmdistill.scene.log import World
from wmdistill.scene.map_layers import ground_level
from wmdistill.scene.pool import Pool
from wmdistill.scene.scene import DT, HORIZON, STEPS
from wmdistill.sim import observation


class Situation(NamedTuple):
    """The denoiser reads each row of the `script` only when its agents have got that far."""

    street: Street
    start: Agents  # [N], the agents to generate
    script: World  # [legs]: signals, and agents that someone else moves, as each leg begins

    @classmethod
    def in_log(
        cls, pool: Pool, scene: Array, step: Array, chosen: Array, pieces: int | None = None
    ) -> Situation:
        """The agents `chosen` [N], among all the others as they were logged."""
        start = pool.log.state(scene, chosen, step)
        start = observation.masked(start, start.valid)
        street = Street.around(pool.roads, scene, start, HORIZON * DT, pieces)
        steps = step + LEG_STEPS * jnp.arange(LEGS)
        return cls(street, start, without(logged_worlds(pool, scene, steps), chosen, start.valid))

    @classmethod
    def unscripted(cls, street: Street, start: Agents, signals: Array, legs: int) -> Situation:
        """Nobody else is there, and signals hold their state."""
        nobody = jax.tree.map(lambda field: jnp.zeros((legs, 0), field.dtype), start)
        return cls(street, start, World(nobody, jnp.tile(signals, (legs, 1))))

    def mirrored(self, sign: Array) -> Situation:
        return Situation(self.street.mirrored(sign), *observation.mirror(self[1:], sign))

    def path(self, controls: Array) -> Agents:
        """What `controls` [actions, N, 2] roll out to, on the ground."""
        path = roll_out(self.start, controls)

        def climb(z: Array, end: Agents) -> tuple[Array, Array]:
            level = grounded(self.street, end._replace(z=z)).z
            return level, z + (level - z) * jnp.arange(1, LEG_STEPS + 1)[:, None] / LEG_STEPS

        ends = jax.lax.stop_gradient(path.take(slice(LEG_STEPS - 1, None, LEG_STEPS)))
        return path._replace(z=jax.lax.scan(climb, self.start.z, ends)[1].reshape(path.x.shape))


def grounded(street: Street, agents: Agents) -> Agents:
    """On a hill, agents [N] that kept their height would lose sight of the road."""
    lanes, lift = street.layers[0], agents.height / 2
    level = jax.vmap(ground_level, (None, None, 0, 0, 0))
    return agents._replace(z=lift + level(lanes[:3], lanes.valid, *agents[:2], agents.z - lift))


def logged_worlds(pool: Pool, scene: Array, steps: Array) -> World:
    agents, signals = jax.vmap(pool.log.world, (None, 0))(scene, steps)
    return World(agents._replace(valid=agents.valid & (steps < STEPS)[:, None]), signals)


def without(worlds: World, agents: Array, gone: Array | bool = True) -> World:
    """Worlds [T] with those of `agents` [N] that are `gone` taken out."""
    taken = jnp.zeros(worlds.agents.x.shape[1], bool).at[agents].max(gone)
    return worlds._replace(agents=worlds.agents._replace(valid=worlds.agents.valid & ~taken))


def logged_future(pool: Pool, scene: Array, step: Array, chosen: Array) -> Agents:
    """[1 + 80, N] from `step` on, each valid until its first gap or flipped heading."""
    steps = step + jnp.arange(HORIZON + 1)[:, None]
    unbroken = steps <= pool.log.run_end(scene, chosen, step)
    future: Agents = observation.masked(pool.log.state(scene, chosen, steps), unbroken)
    return future


def misses(path: Agents, future: Agents) -> Array:
    return geometry.norm(path.x - future.x, path.y - future.y) * future.valid
