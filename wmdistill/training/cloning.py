"""The baselines: logged states, labelled with what the driver did next."""

import dataclasses

import jax
import jax.numpy as jnp

from wmdistill.models.planner import Example
from wmdistill.scene.agents import Array
from wmdistill.scene.gathering import take
from wmdistill.settings import bounded
from wmdistill.sim.logged_drive import LoggedDrive
from wmdistill.sim.observation import observe
from wmdistill.training.objective import LogObjective
from wmdistill.training.recovery import Displacement, displace, recovery_target
from wmdistill.training.samples import TrainingPool


# A pytree, so that both baselines share one compiled program.
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class CloningConfig:
    """Standard deviations, at their largest. A displaced state's label blends back into the log."""

    displaced: float = bounded(0.0, 0, 1)  # The share of examples that are.
    along: float = 1.5  # m
    speed: float = 1.0  # m/s
    across: float = 0.7  # m
    heading: float = 0.08  # rad
    # Scales noise on the car's own acceleration and yaw rate, which a clone learns to repeat.
    rate_noise: float = 1.0


class Cloning(LogObjective):
    config: CloningConfig

    def example(self, data: TrainingPool, key: Array) -> Example:
        config, (roads, log, cars, _) = self.config, data.pool
        keys = jax.random.split(key, 3)
        car, step = data.car_steps.draw(keys[0])
        scene, agent, route = take(cars, car)
        drive = LoggedDrive.of(log, scene, agent, step)
        chance, size = jax.random.uniform(keys[1], (2,))
        surge, swerve, *errors = jax.random.normal(keys[2], (6,))
        size = (0.2 + 0.8 * size) * (chance < config.displaced)
        spreads = config.along, config.speed, config.across, config.heading
        by = Displacement(*(size * s * error for s, error in zip(spreads, errors, strict=True)))
        state = displace(drive, by)
        state = state._replace(
            acceleration=state.acceleration + config.rate_noise * surge,
            yaw_rate=state.yaw_rate + 0.1 * config.rate_noise * swerve,
        )
        world = log.world(scene, step)
        world = world._replace(agents=world.agents.put(agent, state))
        observation = observe(roads, scene, world, agent, route)
        return Example(observation, None, *recovery_target(drive, by), jnp.ones(()), scene)
