"""Gives the teacher's plan room: from the other agents' futures, and from road edges.

A plan that is tied to the log's timing misses everyone without looking at anyone, often by
centimetres, so it says little about why. Here each plan is bent and re-timed by the mean of a grid
of changes, weighted by exp(-cost). With nothing near, that mean is zero and the plan stands.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np

from wmdistill.scene import geometry
from wmdistill.scene.agents import Agents, Array
from wmdistill.scene.log import Log, World
from wmdistill.scene.map_layers import EDGES, LANES
from wmdistill.scene.scene import DT
from wmdistill.settings import bounded
from wmdistill.sim.drivers import Seat
from wmdistill.sim.logged_drive import Pose
from wmdistill.sim.observation import Observation, rank_agents
from wmdistill.sim.protocols import PLAN_STEPS, Plan, Target
from wmdistill.sim.vehicle import Action

_TIMES = (PLAN_STEPS * DT).astype(np.float32)
_URGENCY = 0.8 ** np.arange(len(PLAN_STEPS), dtype=np.float32)
# The far end of a plan cuts corners, and to centre that would push the car wide now.
_CENTRING = np.array([1, 1.2, 1.2, 0.3, 0, 0], np.float32)
_SURGES = np.array([-3.5, -1.6, -0.6, 0, 0.6, 1.6], np.float32)  # m/s²
_SWERVES = np.array([-1.3, -0.65, -0.25, 0, 0.25, 0.65, 1.3], np.float32)  # m to the left
_AGENTS = 6
_LANE_REACH = 1.5  # m
_FAR_PULL = 0.12


@dataclasses.dataclass(frozen=True)
class RefinementConfig:
    """With all three costs at 0, the target is the world model's own plan."""

    agent_cost: float = 8.0  # Of touching someone. It falls to nothing at the margin.
    agent_margin: float = bounded(1.0, 0.01)  # m
    headway: float = 0.15  # Each box is longer by this many seconds of its speed, at both ends.
    edge_cost: float = 8.0
    edge_margin: float = bounded(0.7, 0.01)  # m
    centre_cost: float = 2.0  # For each metre from the route's centre line.
    surge: float = bounded(0.8, 0.01)  # The change in acceleration that costs ½, in m/s².
    swerve: float = bounded(0.35, 0.01)  # The same for a move sideways, in m.


def futures_nearby(log: Log, seat: Seat, world: World) -> Agents:
    """[agents, PLAN_STEPS] in the car's frame: the log, shifted to where each agent now is."""
    chosen = rank_agents(world.agents, seat.agent, seat.car)[1][:_AGENTS, None]
    now, logged = world.agents.take(chosen), log.state(seat.scene, chosen, seat.step)
    later = log.state(seat.scene, chosen, seat.step + PLAN_STEPS)
    # Past the end of its track, an agent keeps its velocity.
    coasting = now._replace(x=now.x + now.vx * _TIMES, y=now.y + now.vy * _TIMES)
    later = later._replace(x=later.x + now.x - logged.x, y=later.y + now.y - logged.y)
    known = seat.step + PLAN_STEPS <= log.run_end(seat.scene, chosen, seat.step)
    local = geometry.agents_to_local(seat.car, later.where(known, coasting))
    return local._replace(valid=local.valid & seat.observation.agents.valid[:_AGENTS, None])


def refine(
    target: Target, observation: Observation, others: Agents, config: RefinementConfig
) -> Target:
    if not (config.agent_cost or config.edge_cost or config.centre_cost):
        return target
    ego, plan = observation.ego, target.plan
    reach = jnp.maximum(1.3 * ego.speed, 6.0)  # The distance in which a swerve is made.

    def boxes(surge: Array, swerve: Array) -> Agents:
        pose, speed = _changed(plan, surge, swerve, reach)
        return ego._replace(**pose._asdict(), vx=speed * pose.cos, vy=speed * pose.sin)

    def crowding(surge: Array, swerve: Array) -> Array:
        own, theirs = (
            box._replace(length=box.length + 2 * config.headway * jnp.abs(box.speed))
            for box in (boxes(surge, swerve), others)
        )
        return _intrusion(geometry.box_separation(own, theirs), others.valid, config.agent_margin)

    def grazing(swerve: Array) -> Array:
        edges = slice(LANES.visible, LANES.visible + EDGES.visible)
        pieces = jax.tree.map(lambda field: field[edges, None], observation.pieces)
        gaps = geometry.box_separation(boxes(0.0, swerve), pieces.as_boxes(ego))
        return _intrusion(gaps, pieces.valid, config.edge_margin)

    def off_centre(swerve: Array) -> Array:
        assert observation.route is not None
        box = boxes(0.0, swerve)
        _, left = observation.route.coordinates(box.x, box.y)
        # It all but levels off: a driver who is a lane away starts the change, and is not hurried.
        aside = geometry.norm(left, 0.1)
        near = _LANE_REACH * jnp.tanh(aside / _LANE_REACH) + _FAR_PULL * aside
        return (_CENTRING * near).sum() * observation.route.valid

    effort = ((_SURGES[:, None] / config.surge) ** 2 + (_SWERVES / config.swerve) ** 2) / 2
    danger = config.edge_cost * jax.vmap(grazing)(_SWERVES)
    danger += config.centre_cost * jax.vmap(off_centre)(_SWERVES)
    danger += config.agent_cost * jax.vmap(jax.vmap(crowding, (None, 0)), (0, None))(
        _SURGES, _SWERVES
    )
    shift = jax.nn.softmax(-effort - danger, axis=None) - jax.nn.softmax(-effort, axis=None)
    surge, swerve = (shift * _SURGES[:, None]).sum(), (shift * _SWERVES).sum()

    pose, speed = _changed(plan, surge, swerve, reach)
    acceleration, curvature = target.action
    return Target(
        Plan(pose.x, pose.y, jnp.arctan2(pose.sin, pose.cos), speed),
        Action(acceleration + surge, curvature + 3 * swerve / reach**2),
    )


def _intrusion(gaps: Array, valid: Array, margin: float) -> Array:
    """For gaps [N, PLAN_STEPS]: at each step, the squared share of the margin that is gone."""
    # On a CPU, this is faster unrolled than as a reduction.
    nearest = functools.reduce(jnp.minimum, jnp.where(valid, gaps, margin))
    return (_URGENCY * jnp.clip(1 - nearest / margin, 0, 3) ** 2).sum()


def _changed(plan: Plan, surge: Array, swerve: Array, reach: Array) -> tuple[Pose, Array]:
    """The plan's path, driven with more acceleration, and bent sideways within `reach`."""
    cos, sin = jnp.cos(plan.heading), jnp.sin(plan.heading)
    x, y, cos, sin = (jnp.append(at, v) for at, v in ((0, plan.x), (0, plan.y), (1, cos), (0, sin)))
    lengths = geometry.norm(jnp.diff(x), jnp.diff(y))
    travel = jnp.cumsum(jnp.maximum(lengths + surge * np.diff(_TIMES**2, prepend=0) / 2, 0))
    # How much of each leg of the path has been driven; past the last, it goes straight on.
    legs = jnp.clip((travel[:, None] - jnp.cumsum(lengths) + lengths) / (lengths + 1e-6), 0, 1)
    path = Pose(*(v[0] + (legs * jnp.diff(v)).sum(axis=1) for v in (x, y, cos, sin)))
    u = jnp.minimum(travel / reach, 1)
    beyond = jnp.maximum(travel - lengths.sum(), 0)
    place = geometry.to_world(path, beyond, swerve * u**2 * (3 - 2 * u))
    cos, sin = geometry.rotate(1.0, 6 * swerve * u * (1 - u) / reach, path.cos, path.sin)
    length = geometry.norm(cos, sin)
    speed = jnp.maximum(plan.speed + surge * _TIMES, jnp.minimum(plan.speed, 0))
    return Pose(*place, cos / length, sin / length), speed
