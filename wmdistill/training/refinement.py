"""Gives the teacher's plan room: from the other agents' futures, and from road edges.

A plan that is tied to the log's timing misses everyone without looking at anyone, often by
centimetres, so it says little about why. Here each plan is bent and re-timed by the mean of a grid
of changes, weighted by exp(-cost). With nothing near, that mean is zero and the plan stands.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wmdistill.fusion import materialised
from wmdistill.scene import geometry
from wmdistill.scene.agents import Agents, Array
from wmdistill.scene.gathering import take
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
# In the grid, the changes that have no surge.
_ON_TIME = slice(*(len(_SWERVES) * _SURGES.searchsorted(0, side) for side in ("left", "right")))
_NOWHERE = 1e4  # m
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
    # Left whole until it is stored, this is the observation's own ranking, and is not done twice.
    chosen = materialised(rank_agents(world.agents, seat.agent)[1])[:_AGENTS, None]
    now, logged = world.agents.take(chosen), log.state(seat.scene, chosen, seat.step)
    later = log.state(seat.scene, chosen, seat.step + PLAN_STEPS)
    now, logged, later = materialised((now, logged, later))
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
    # The grid is laid out flat, [PLAN_STEPS, surges × swerves]: a CPU vectorises only long rows.
    retimed = materialised(_retimed(plan, _SURGES))
    retimed = materialised(jax.tree.map(lambda f: f.repeat(len(_SWERVES), axis=1), retimed))
    grid = materialised(_bent(retimed, np.tile(_SWERVES, len(_SURGES)), reach))
    on_time = ego._replace(**Pose(*(field[:, _ON_TIME] for field in grid))._asdict())

    def lengthened(box: Agents, speed: Array) -> Agents:
        return box._replace(length=box.length + 2 * config.headway * jnp.abs(speed))

    own = lengthened(ego._replace(**grid._asdict()), retimed.speed)
    crowding = _intrusion(own, lengthened(others, others.speed), config.agent_margin)
    edges = slice(LANES.visible, LANES.visible + EDGES.visible)
    pieces = take(observation.pieces, (edges, None))
    edge_boxes = pieces.as_boxes(ego)._replace(valid=pieces.valid)

    effort = ((_SURGES[:, None] / config.surge) ** 2 + (_SWERVES / config.swerve) ** 2) / 2
    danger = config.agent_cost * crowding.reshape(effort.shape)
    danger += config.edge_cost * _intrusion(on_time, edge_boxes, config.edge_margin)
    danger += config.centre_cost * _off_centre(on_time, observation)
    shift = jax.nn.softmax(-effort - danger, axis=None) - jax.nn.softmax(-effort, axis=None)
    surge, swerve = materialised(((shift * _SURGES[:, None]).sum(), (shift * _SWERVES).sum()))

    retimed = take(_retimed(plan, surge[None]), (slice(None), 0))
    pose = _bent(retimed, swerve, reach)
    acceleration, curvature = target.action
    return Target(
        Plan(pose.x, pose.y, jnp.arctan2(pose.sin, pose.cos), retimed.speed),
        Action(acceleration + surge, curvature + 3 * swerve / reach**2),
    )


def _intrusion(own: Agents, others: Agents, margin: float) -> Array:
    """For boxes [PLAN_STEPS, C] among [N, PLAN_STEPS]: the squared shares of the margin gone."""
    others = others._replace(x=jnp.where(others.valid, others.x, _NOWHERE))
    own, others = materialised((own, jax.tree.map(lambda f: jnp.expand_dims(f, -1), others)))
    # On a CPU, this is faster unrolled than as a reduction.
    nearest = functools.reduce(jnp.minimum, geometry.box_separation(own, others))
    return (_URGENCY[:, None] * jnp.clip(1 - materialised(nearest) / margin, 0, 3) ** 2).sum(axis=0)


def _off_centre(boxes: Agents, observation: Observation) -> Array:
    assert observation.route is not None
    _, left = observation.route.coordinates(boxes.x.ravel(), boxes.y.ravel())
    # It all but levels off: a driver who is a lane away starts the change, and is not hurried.
    aside = geometry.norm(left.reshape(boxes.x.shape), 0.1)
    near = _LANE_REACH * jnp.tanh(aside / _LANE_REACH) + _FAR_PULL * aside
    return (_CENTRING[:, None] * near).sum(axis=0) * observation.route.valid


class _Retimed(NamedTuple):
    path: Pose
    travel: Array
    speed: Array


def _retimed(plan: Plan, surges: Array) -> _Retimed:
    """[PLAN_STEPS, surges]: the plan's path, driven with more acceleration."""
    poses = jnp.stack([plan.x, plan.y, jnp.cos(plan.heading), jnp.sin(plan.heading)])
    start = jnp.array([[0.0], [0.0], [1.0], [0.0]])
    legs = materialised(jnp.diff(poses, prepend=start))
    lengths = geometry.norm(legs[0], legs[1])
    gained = surges * np.diff(_TIMES**2, prepend=0)[:, None] / 2
    travel = materialised(jnp.cumsum(jnp.maximum(lengths[:, None] + gained, 0), axis=0))
    reached, left = start[..., None], travel
    for leg, length in zip(legs.T, lengths, strict=True):
        reached += leg[:, None, None] * jnp.clip(left / (length + 1e-6), 0, 1)
        left -= length
    path = Pose(*materialised(reached))
    x, y = geometry.to_world(path, jnp.maximum(left, 0), 0.0)  # Past the end, it goes straight on.
    speed = jnp.expand_dims(plan.speed, -1)
    speed = jnp.maximum(speed + surges * _TIMES[:, None], jnp.minimum(speed, 0))
    return _Retimed(path._replace(x=x, y=y), travel, speed)


def _bent(retimed: _Retimed, swerve: Array, reach: Array) -> Pose:
    """Moved sideways within `reach`."""
    path, u = retimed.path, jnp.minimum(retimed.travel / reach, 1)
    place = geometry.to_world(path, 0.0, swerve * u**2 * (3 - 2 * u))
    cos, sin = geometry.rotate(1.0, 6 * swerve * u * (1 - u) / reach, path.cos, path.sin)
    length = geometry.norm(cos, sin)
    return Pose(*place, cos / length, sin / length)
