"""What moves a driven car: a policy or a teacher through the vehicle model, or the log itself."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from flax import struct

from wmdistill.fusion import materialised
from wmdistill.scene.agents import Agents, Array, with_rates
from wmdistill.scene.log import Log
from wmdistill.scene.pool import Roads
from wmdistill.scene.scene import DT
from wmdistill.sim import vehicle
from wmdistill.sim.anchors import logged_anchor
from wmdistill.sim.logged_drive import LoggedDrive
from wmdistill.sim.observation import Observation
from wmdistill.sim.protocols import Policy, Teacher
from wmdistill.sim.vehicle import Action, Actuators, VehicleNoise


class Seat(NamedTuple):
    """One driven car at one step. A policy is shown only `observation`."""

    roads: Roads
    scene: Array
    agent: Array
    step: Array  # Of the log.
    elapsed: Array  # Steps since the episode began.
    car: Agents
    observation: Observation


class Driver(Protocol):
    def init(self, car: Agents, key: Array) -> Any: ...

    def step(self, carry: Any, seat: Seat, key: Array) -> tuple[Any, Agents]:
        """The car 0.1 s later."""


def follow_ground(roads: Roads, scene: Array, agent: Agents) -> Agents:
    ground = roads.ground_level(scene, agent.x, agent.y, agent.z - agent.height / 2)
    return agent._replace(z=ground + agent.height / 2)


def on_ground(roads: Roads, scene: Array, start: Agents, path: Agents) -> Agents:
    """A short path [T, N] from `start`, climbing evenly to the ground at its end."""
    end = jax.vmap(follow_ground, (None, None, 0))(roads, scene, path.take(-1)._replace(z=start.z))
    shares = jnp.arange(1, len(path.x) + 1)[:, None] / len(path.x)
    return path._replace(z=start.z + (end.z - start.z) * shares)


def drive(seat: Seat, action: Action) -> Agents:
    return follow_ground(seat.roads, seat.scene, materialised(vehicle.advance(seat.car, action)))


class PolicyDriver(struct.PyTreeNode):
    policy: Policy
    noise: VehicleNoise = struct.field(pytree_node=False, default=vehicle.IDEAL)
    extreme: bool = struct.field(pytree_node=False, default=False)

    def init(self, car: Agents, key: Array) -> Any:
        policy_key, vehicle_key = jax.random.split(key)
        held = Action(jnp.zeros(()), jnp.zeros(()))
        actuators = Actuators.draw(self.noise, car, vehicle_key, self.extreme)
        return self.policy.init(policy_key), held, actuators

    def step(self, carry: Any, seat: Seat, key: Array) -> tuple[Any, Agents]:
        memory, command, actuators = carry

        def decide() -> tuple[Any, Action]:
            remembered, action = self.policy.step(memory, seat.observation, key)
            return remembered, Action(*(jnp.asarray(value, jnp.float32) for value in action))

        if self.policy.period == 1:
            memory, command = decide()
        else:
            due = seat.elapsed % self.policy.period == 0
            memory, command = jax.lax.cond(due, decide, lambda: carry[:2])
        actuators, action = actuators.apply(command, seat.car.speed)
        return (memory, command, actuators), drive(seat, action)


class TeacherDriver(struct.PyTreeNode):
    """Plans toward an anchor that recedes `anchor_steps` ahead."""

    teacher: Teacher
    log: Log
    anchor_steps: int = struct.field(pytree_node=False)

    def init(self, car: Agents, key: Array) -> Any:
        return ()

    def step(self, carry: Any, seat: Seat, key: Array) -> tuple[Any, Agents]:
        anchor = logged_anchor(
            self.log, seat.scene, seat.agent, seat.step, self.anchor_steps, seat.car
        )
        return carry, drive(seat, self.teacher.plan(seat.observation, anchor).action)


class LogDriver(struct.PyTreeNode):
    """The logged poses, in the box that the car starts with."""

    log: Log

    def init(self, car: Agents, key: Array) -> Any:
        return ()

    def step(self, carry: Any, seat: Seat, key: Array) -> tuple[Any, Agents]:
        logged = self.log.state(seat.scene, seat.agent, seat.step + 1)
        return carry, logged._replace(length=seat.car.length, width=seat.car.width)


class BrakingDriver(struct.PyTreeNode):
    """Brakes to a stop along the logged path, to show whether the traffic behind reacts."""

    log: Log
    braking: float = 3.0  # m/s²

    def init(self, car: Agents, key: Array) -> Any:
        return jnp.zeros(())

    def step(self, carry: Any, seat: Seat, key: Array) -> tuple[Any, Agents]:
        drive = LoggedDrive.of(self.log, seat.scene, seat.agent, seat.step - seat.elapsed)
        speed = jnp.maximum(seat.car.speed - self.braking * DT, 0)
        station = carry + speed * DT
        pose = drive.pose_at(station, 0.0, 0.0)
        moved = seat.car._replace(**pose._asdict(), vx=speed * pose.cos, vy=speed * pose.sin)
        return station, follow_ground(seat.roads, seat.scene, with_rates(seat.car, moved))
