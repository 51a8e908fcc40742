"""The compiled part of training: collect a batch of examples, then update on them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh, PartitionSpec

from wmdistill import sharding
from wmdistill.scene.agents import Array
from wmdistill.settings import bounded
from wmdistill.training.objective import Metrics, Objective
from wmdistill.training.samples import TrainingPool

_FEW_EXAMPLES = 50_000


@dataclasses.dataclass(frozen=True)
class OptimiserConfig:
    steps: int = bounded(6000, 1)  # Updates.
    batch_size: int = bounded(256, 1)  # Over all devices.
    learning_rate: float = 1.5e-3  # The peak of a cosine schedule with a short warm-up.
    weight_decay: float = 0.05
    gradient_clip: float = 2.0


class TrainState(NamedTuple):
    step: Array
    params: Any
    optimiser: Any


def _optimiser(config: OptimiserConfig) -> optax.GradientTransformation:
    peak, steps = config.learning_rate, config.steps
    schedule = optax.warmup_cosine_decay_schedule(peak / 100, peak, steps // 30, steps, peak / 100)
    return optax.chain(
        optax.clip_by_global_norm(config.gradient_clip),
        optax.adamw(schedule, b2=0.99, weight_decay=config.weight_decay, mask=_matrices),
    )


def _matrices(params: Any) -> Any:
    return jax.tree.map(lambda array: array.ndim > 1, params)


def initial_state(params: Any, config: OptimiserConfig, mesh: Mesh) -> TrainState:
    def build(params: Any) -> TrainState:
        return TrainState(jnp.zeros((), jnp.int32), params, _optimiser(config).init(params))

    return jax.jit(build, out_shardings=sharding.replicated(mesh))(sharding.replicate(params, mesh))


def update(
    objective: Objective, config: OptimiserConfig, state: TrainState, batch: tuple[Any, Array]
) -> tuple[TrainState, Metrics]:
    """One step, from this device's share of the examples and keys, and that share's metrics."""

    def loss(params: Any) -> tuple[Array, Metrics]:
        losses, metrics = jax.vmap(objective.loss, (None, 0, 0))(params, *batch)
        return losses.sum() / config.batch_size, jax.tree.map(jnp.sum, metrics)

    gradients, metrics = jax.grad(loss, has_aux=True)(state.params)
    gradients = jax.lax.psum(gradients, sharding.DATA)
    changes, optimiser = _optimiser(config).update(gradients, state.optimiser, state.params)
    metrics["gradient_norm"] = optax.tree.norm(gradients), jnp.ones(())
    params = optax.apply_updates(state.params, changes)
    return TrainState(state.step + 1, params, optimiser), metrics


@functools.cache
def compile_round(
    config: OptimiserConfig, mesh: Mesh
) -> Callable[[TrainState, Objective, TrainingPool, Array], tuple[TrainState, Metrics]]:
    """A round is one `collect` and the `objective.updates` steps that it feeds."""

    def share_of_round(
        state: TrainState, objective: Objective, data: TrainingPool, key: Array, entries: Array
    ) -> tuple[TrainState, Metrics]:
        # Keys depend on the place in the whole batch, so the number of devices does not matter.
        keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.fold_in(key, state.step), entries)
        keys = jax.vmap(lambda own: jax.random.split(own, 1 + objective.updates), out_axes=1)(keys)
        collect = functools.partial(objective.collect, state.params, data)
        examples, collected = jax.vmap(collect, out_axes=(1, 0))(keys[0])
        learn = functools.partial(update, objective, config)
        state, learned = jax.lax.scan(learn, state, (examples, keys[1:]))
        return state, jax.lax.psum(jax.tree.map(jnp.sum, collected | learned), sharding.DATA)

    def whole_round(*shared: Any) -> Any:
        on_devices = sharding.per_device(share_of_round, mesh, len(shared), PartitionSpec())
        return on_devices(*shared, jnp.arange(config.batch_size))

    everywhere = sharding.replicated(mesh)
    brief = config.steps * config.batch_size < _FEW_EXAMPLES
    return jax.jit(
        whole_round,
        in_shardings=everywhere,
        out_shardings=everywhere,
        donate_argnums=0,
        compiler_options=sharding.compiler_options(brief),
    )
