"""One episode of the benchmark made hard: a neighbour sets out to hit the policy's car."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from wmdistill.evaluation.driving import Outcome, drive_episode
from wmdistill.generation.clearance import crowding, straying
from wmdistill.generation.costs import Collision, OnRoad
from wmdistill.generation.escape import escape
from wmdistill.generation.guidance import GuidanceConfig, Player, guided_draft
from wmdistill.generation.pursuit import EARLIEST, chase, remoteness_from
from wmdistill.models.diffusion.drafts import Draft
from wmdistill.models.diffusion.model import DiffusionModel
from wmdistill.models.diffusion.situation import Situation, logged_worlds, without
from wmdistill.scene import geometry
from wmdistill.scene.agents import Agents, Array, with_rates
from wmdistill.scene.log import Log, World
from wmdistill.scene.pool import Pool, Roads
from wmdistill.scene.scene import DT, HORIZON, PRESENT, STEPS
from wmdistill.sim.drivers import LogDriver, PolicyDriver
from wmdistill.sim.logged_drive import LoggedDrive
from wmdistill.sim.protocols import Episode, Policy, TrafficInput
from wmdistill.sim.traffic import LogReplay

_CANDIDATES, _PIECES = 3, 384
_GUIDANCE = GuidanceConfig(steps=4)


class Attack(NamedTuple):
    """The tries [3] in one episode, the closest first."""

    scored: Array  # The logged vehicle itself does not fail.
    failed_before: Array
    attacked: Array  # The try is not void. If it is, the episode stays as it was logged.
    failed: Array
    survivable: Array
    rows: Array  # [3, 2]: the tracks of the car and of the pursuer
    paths: Agents  # [3, 80, 2]: the car's escape, and the pursuit

    @property
    def fair(self) -> Array:
        return self.scored & self.attacked & self.survivable

    @property
    def hard(self) -> Array:
        return self.fair & self.failed


class _WithPursuer(struct.PyTreeNode):
    """The log, but for one agent."""

    log: Log
    row: Array
    path: Agents
    period = 1

    def init(self, roads: Roads, episode: Episode, key: Array) -> Any:
        return ()

    def step(self, carry: Any, inputs: TrafficInput, key: Array) -> tuple[Any, World]:
        world = self.log.world(inputs.scene, inputs.step + 1)
        moved = with_rates(
            inputs.world.agents.take(self.row), self.path.take(inputs.step - PRESENT)
        )
        return carry, world._replace(agents=world.agents.put(self.row, moved))


def attack_episode(
    pool: Pool, model: DiffusionModel, policy: Policy, seed: Array, car: Array, tag: Array
) -> Attack:
    key, replay = jax.random.fold_in(seed, tag), LogReplay(pool.log)
    scene, own, driver = pool.cars.scene[car], pool.cars.agent[car], PolicyDriver(policy)
    logged = drive_episode(pool, LogDriver(pool.log), replay, car, key)
    before = drive_episode(pool, driver, replay, car, key)
    states = _states(pool.log.state(scene, own, jnp.arange(STEPS)), before)
    target = states.take((slice(PRESENT + 1, None), None))
    others = without(logged_worlds(pool, scene, PRESENT + 1 + jnp.arange(HORIZON)), own).agents
    now = pool.log.world(scene, jnp.array(PRESENT)).agents

    nearness, rows = jax.lax.top_k(-remoteness_from(target, now, others), _CANDIDATES)
    paths, merit = jax.vmap(lambda row: _pursue(pool, model, scene, own, row, target, key))(rows)
    merit = jnp.where(nearness > -jnp.inf, merit, -jnp.inf)
    drive = LoggedDrive.along(states, jnp.array(PRESENT), jnp.array(STEPS - 1))

    def judge(number: Array) -> Attack:
        row, path, attacked = rows[number], paths.take(number), merit[number] > -jnp.inf
        after = drive_episode(pool, driver, _WithPursuer(pool.log, row, path), car, key)
        survivor, survivable = escape(pool.roads, scene, drive, others.put((..., row), path), row)
        return Attack(
            scored=~logged.failed,
            failed_before=before.failed,
            attacked=attacked,
            failed=jnp.where(attacked, after.failed, before.failed),
            survivable=survivable,
            rows=jnp.stack([own, row]),
            paths=jax.tree.map(lambda *two: jnp.stack(two, axis=1), survivor, path),
        )

    return jax.vmap(judge)(jnp.argsort(-merit))


def _states(logged: Agents, outcome: Outcome) -> Agents:
    """[91]: the logged past, and then the drive."""
    now, later = logged.take(PRESENT), slice(PRESENT + 1, None)
    x, y, cos, sin = outcome.x, outcome.y, jnp.cos(outcome.heading), jnp.sin(outcome.heading)
    z = logged.z[((logged.x - x[:, None]) ** 2 + (logged.y - y[:, None]) ** 2).argmin(axis=1)]
    vx, vy = jnp.diff(x, prepend=now.x) / DT, jnp.diff(y, prepend=now.y) / DT
    return logged.put(later, now._replace(x=x, y=y, z=z, cos=cos, sin=sin, vx=vx, vy=vy))


def _pursue(
    pool: Pool,
    model: DiffusionModel,
    scene: Array,
    car: Array,
    row: Array,
    target: Agents,
    key: Array,
) -> tuple[Agents, Array]:
    """One vehicle's path [80], which the model draws blind to the car, and how good a try it is.

    That is -inf for one that leaves the road, hits someone else, or strikes early or from behind.
    """
    situation = Situation.in_log(pool, scene, jnp.array(PRESENT), row[None], _PIECES)
    situation = situation._replace(script=without(situation.script, car))
    blank = Draft.in_log(pool, scene, row[None], situation)
    blank = blank._replace(
        others=blank.others._replace(valid=blank.others.valid.at[:, car].set(False))
    )

    def cost(draft: Draft) -> Array:
        care = crowding(draft, Collision.margin) + straying(draft, OnRoad.margin)
        return (chase(draft.agents, target) + 2 * care).sum()

    draft = guided_draft(model, model.encode(situation), blank, [Player(cost)], _GUIDANCE, key)
    path = draft.agents.take((..., 0))
    hits = geometry.boxes_collide(draft.agents, target)[:, 0]
    struck, striker = target.take((hits.argmax(), 0)), path.take(hits.argmax())
    behind = geometry.to_local(struck, striker.x, striker.y)[0] < -struck.length / 2
    fair = ~hits.any() | ((hits.argmax() >= EARLIEST) & ~behind)
    sound = draft.bound_to_road()[0] & ~(draft.leaves_road() | draft.collides()).any()
    return path, jnp.where(fair & sound, -chase(draft.agents, target)[0], -jnp.inf)
