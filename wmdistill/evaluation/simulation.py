"""Drives one scene on from its present with no log to replay, so history alone will do."""

import jax
import jax.numpy as jnp
import numpy as np

from wmdistill.models.traffic import TrafficModel, as_traffic
from wmdistill.scene.agents import Agents, Array
from wmdistill.scene.pool import Pool, pool_around
from wmdistill.scene.scene import HORIZON, PRESENT, Scene
from wmdistill.sim.drivers import PolicyDriver
from wmdistill.sim.legs import TrafficConfig
from wmdistill.sim.protocols import Policy, Traffic
from wmdistill.sim.rollout import rollout_worlds, start_episode
from wmdistill.sim.traffic import ConstantVelocity


def simulate_scene(
    scene: Scene, track_id: int, policy: Policy, world: TrafficModel | None = None, seed: int = 0
) -> dict[str, np.ndarray]:
    """`track_id` [A], and `x`, `y`, `heading` [A, 80] in the source's frame, of everyone present.

    The policy drives one track. `world` moves the agents near it, and the rest keep their velocity.
    """
    pool = pool_around(scene, track_id, PRESENT)
    traffic = ConstantVelocity() if world is None else as_traffic(world, None, TrafficConfig())
    present = np.flatnonzero(scene.tracks.valid[:, PRESENT])
    steps = jax.device_get(_drive(pool, policy, traffic, jax.random.key(seed)))
    agents = jax.tree.map(lambda field: field.T[present], steps)
    return {
        "track_id": scene.tracks.id[present],
        "x": agents.x.astype(np.float64) + scene.origin[0],
        "y": agents.y.astype(np.float64) + scene.origin[1],
        "heading": np.arctan2(agents.sin, agents.cos),
    }


@jax.jit
def _drive(pool: Pool, policy: Policy, traffic: Traffic, key: Array) -> Agents:
    episode = start_episode(pool, jnp.array([0]), jnp.array(PRESENT))
    parts = pool.roads, episode, PolicyDriver(policy), traffic
    return rollout_worlds(*parts, HORIZON, key).agents
