"""The network behind the student and the world model: an observation and a goal, to hypotheses."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from wmdistill import sharding
from wmdistill.nn import features
from wmdistill.nn.encoder import NetworkConfig
from wmdistill.nn.mhp import Hypotheses, LaplaceHead, mhp_nll
from wmdistill.scene.agents import Array
from wmdistill.scene.scene import DT
from wmdistill.sim.anchors import no_anchor
from wmdistill.sim.observation import Observation, blank_observation
from wmdistill.sim.protocols import PLAN_STEPS, Anchor, Plan, Target
from wmdistill.sim.vehicle import Action

_TIMES = (PLAN_STEPS * DT).astype(np.float32)
_OUTPUTS = len(Plan._fields) * len(PLAN_STEPS) + len(Action._fields)
_ACTION_WEIGHT = 6.0  # Each of the two counts for as much as a whole channel of the plan.


def flatten(target: Target) -> Array:
    plan = [jnp.broadcast_to(channel, PLAN_STEPS.shape) for channel in target.plan]
    return jnp.concatenate([*plan, jnp.stack(target.action)])


def unflatten(outputs: Array) -> Target:
    plan = jnp.split(outputs[..., :-2], len(Plan._fields), axis=-1)
    return Target(Plan(*plan), Action(outputs[..., -2], outputs[..., -1]))


def output_units(speed: Array) -> Array:
    """The head predicts departures from driving straight on, in units that suit the speed."""
    reach = 0.5 * _TIMES**2 + 0.2
    units = Target(Plan(reach, reach, 0.1 * _TIMES, _TIMES), Action(1.0, 1 / (speed**2 + 16)))
    return flatten(units)


class Planner(nn.Module):
    """Its goal is the anchor where one is given, and otherwise the observation's route."""

    config: NetworkConfig

    @nn.compact
    def __call__(self, observation: Observation, anchor: Anchor | None = None) -> Hypotheses:
        if anchor is not None:
            observation = observation._replace(route=None)
            goal = features.anchor_features(observation.ego, anchor)
        else:
            assert observation.route is not None
            goal = features.route_features(observation.ego, observation.route)
        encoded = self.config.encoder()(observation, goal)
        hypotheses = LaplaceHead(_OUTPUTS, self.config.hypotheses, name="head")(encoded)
        speed = observation.ego.speed
        straight_on = Target(Plan(speed * _TIMES, 0.0, 0.0, speed), Action(0.0, 0.0))
        return hypotheses.rescaled(flatten(straight_on), output_units(speed))


class Example(NamedTuple):
    """One state, and what to do in it."""

    observation: Observation
    anchor: Anchor | None
    target: Target
    known: Array  # Which of the plan's steps the target has.
    weight: Array  # 0 for a state that is not to be learned from.
    scene: Array


def example_loss(
    network: Planner, params: Any, example: Example, key: Array, relaxation: float
) -> tuple[Array, Array]:
    """The MHP NLL, and the winner: the hypothesis with the least L1 error in position."""
    hypotheses: Any = network.apply(
        {"params": params}, example.observation, example.anchor, rngs={"noise": key}
    )
    known = example.known.astype(jnp.float32)
    weight = Target(Plan(known, known, known, known), Action(_ACTION_WEIGHT, _ACTION_WEIGHT))
    distance = Target(Plan(known, known, 0.0, 0.0), Action(0.0, 0.0))
    target = jax.lax.stop_gradient(flatten(example.target))
    likelihood = network.config.likelihood
    return mhp_nll(hypotheses, target, flatten(weight), flatten(distance), relaxation, likelihood)


def _init(config: NetworkConfig, anchored: bool, key: Array) -> Any:
    anchor = no_anchor() if anchored else None
    observation = jax.tree.map(jnp.asarray, blank_observation())
    return Planner(config).init(key, observation, anchor)["params"]


@functools.cache
def _init_from_data(config: NetworkConfig, anchored: bool) -> Callable[[Array], Any]:
    return lambda key: _init(config, anchored, jax.random.wrap_key_data(key))


def params_maker(config: NetworkConfig, anchored: bool, key: Array) -> jax.tree_util.Partial:
    """Makes first parameters when it is called, which can be inside a sharded program."""
    return jax.tree_util.Partial(_init_from_data(config, anchored), jax.random.key_data(key))


def initial_params(config: NetworkConfig, anchored: bool, key: Array) -> Any:
    options = sharding.compiler_options(brief=True)
    return jax.jit(_init_from_data(config, anchored), compiler_options=options)(
        jax.random.key_data(key)
    )


@functools.cache
def blank_params(config: NetworkConfig, anchored: bool) -> Any:
    """The parameters' shapes and types."""
    return jax.eval_shape(lambda: _init(config, anchored, jax.random.key(0)))
