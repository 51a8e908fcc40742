"""The compiled part of training: collect a batch of examples, then update on them.

Every collective is written out here. A round has none while it collects.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, PartitionSpec

from wmdistill import sharding
from wmdistill.scene.agents import Array
from wmdistill.settings import bounded
from wmdistill.sharding import BATCH, DATA, FSDP, MachineConfig
from wmdistill.training.objective import Metrics, Objective
from wmdistill.training.samples import TrainingPool

_FEW_STATES = 50_000


@dataclasses.dataclass(frozen=True)
class OptimiserConfig:
    steps: int = bounded(6000, 1)  # Updates.
    batch_size: int = bounded(256, 1)  # Over all devices.
    learning_rate: float = 1.5e-3  # At its peak, after a short warm-up.
    weight_decay: float = 0.05
    gradient_clip: float = 2.0
    # "stepped" warms up for 1,000 updates, and then loses 2% every 1,000. Both end at 1%.
    schedule: Literal["cosine", "stepped"] = "cosine"


class TrainState(NamedTuple):
    step: Array
    params: Any
    optimiser: Any


class Report(NamedTuple):
    """What a round tells the host."""

    metrics: Metrics
    sound: Array  # [updates]: the losses, the gradient and the new parameters were all finite.
    scene: Array  # [updates, batch], numbered in each device's own pool
    finite_loss: Array  # [updates, batch]


@dataclasses.dataclass(frozen=True)
class Learner:
    """An optimiser on a mesh. Equal ones share their compiled programs."""

    config: OptimiserConfig
    mesh: Mesh
    machine: MachineConfig = MachineConfig()
    frozen: tuple[str, ...] = ()  # Parameters under any of these names stay as they are.
    example_size: int = 1  # The states in one example.

    def initial_state(self, make_params: Callable[[], Any]) -> TrainState:
        """No device ever holds more of it than its share. `make_params` is a pytree."""
        state: TrainState = _compiled_start(self)(sharding.replicate(make_params, self.mesh))
        return state

    def blank_state(self, make_params: Callable[[], Any]) -> TrainState:
        """Shapes, types and shardings alone."""
        shapes = jax.eval_shape(self._start, make_params)
        return jax.tree.map(
            lambda a, where: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=where),
            shapes,
            self._shardings(shapes),
        )

    @property
    def round(self) -> Any:
        """Jitted: state, objective, each device's pool and key data, to a state and a `Report`.

        A round is one `collect` and the `objective.updates` steps that it feeds.
        """
        return _compiled_round(self)

    @property
    def _adamw(self) -> optax.GradientTransformation:
        peak, steps = self.config.learning_rate, self.config.steps
        rate = optax.warmup_cosine_decay_schedule(peak / 100, peak, steps // 30, steps, peak / 100)
        if self.config.schedule == "stepped":
            rate = optax.warmup_exponential_decay_schedule(
                peak / 100, peak, 1000, 1000, 0.98, staircase=True, end_value=peak / 100
            )
        decay = self.config.weight_decay
        return optax.adamw(rate, b2=0.99, weight_decay=decay, mask=self._trained_matrices)

    def _trains(self, path: Any) -> bool:
        return not any(getattr(entry, "key", None) in self.frozen for entry in path)

    def _trained_matrices(self, params: Any) -> Any:
        return jax.tree.map_with_path(lambda path, a: a.ndim > 1 and self._trains(path), params)

    def _shardings(self, state: TrainState) -> Any:
        return sharding.on_mesh(sharding.fsdp_specs(state, self.machine), self.mesh)

    def _start(self, make_params: Callable[[], Any]) -> TrainState:
        params = make_params()
        state = TrainState(jnp.zeros((), jnp.int32), params, self._adamw.init(params))
        placed: TrainState = jax.lax.with_sharding_constraint(state, self._shardings(state))
        return placed

    def _round(
        self, state: TrainState, objective: Objective, data: TrainingPool, key: Array
    ) -> tuple[TrainState, Report]:
        specs = sharding.fsdp_specs(state, self.machine)
        whole, each, by_entry = PartitionSpec(), PartitionSpec(BATCH), PartitionSpec(None, BATCH)
        on_devices = jax.shard_map(
            functools.partial(self._share_of_round, specs.params),
            mesh=self.mesh,
            in_specs=(specs, whole, each, whole, each),
            out_specs=(specs, Report(whole, whole, by_entry, by_entry)),  # type: ignore[arg-type]
            check_vma=False,
        )
        return on_devices(state, objective, data, key, jnp.arange(self.config.batch_size))

    def _share_of_round(
        self,
        specs: Any,
        state: TrainState,
        objective: Objective,
        data: TrainingPool,
        key: Array,
        entries: Array,
    ) -> tuple[TrainState, Report]:
        def collect(entry: Array) -> tuple[Any, Array, Metrics]:
            # All depends on the place in the whole batch, so the number of devices does not matter.
            keys = jax.random.split(jax.random.fold_in(round_key, entry), 1 + objective.updates)
            own = data.for_entry(entry, self.config.batch_size)
            examples, metrics = objective.collect(params, own, keys[0])
            return examples, keys[1:], metrics

        round_key = jax.random.fold_in(jax.random.wrap_key_data(key), state.step)
        params = _gathered(state.params, specs)
        with jax.named_scope("collect"):
            examples, keys, collected = jax.vmap(collect, out_axes=(1, 1, 0))(entries)
        with jax.named_scope("update"):
            learn: Any = functools.partial(self._update, specs, objective)
            scanned: Any = jax.lax.scan(learn, state, (examples, keys))
        state, (learned, finite_loss, norms) = scanned
        faults = (~finite_loss).sum(axis=1) + ~jnp.isfinite(norms)
        # A fault in earlier parameters shows in the next loss.
        faults = faults.at[-1].add(~jnp.isfinite(optax.tree.norm(state.params)))
        totals = jax.tree.map(jnp.sum, collected | learned)
        metrics, faults = jax.lax.psum((totals, faults.astype(jnp.float32)), BATCH)
        metrics["gradient_norm"] = norms.sum(), jnp.float32(len(norms))
        return state, Report(metrics, faults == 0, examples.scene, finite_loss)

    def _update(
        self, specs: Any, objective: Objective, state: TrainState, batch: tuple[Any, Array]
    ) -> tuple[TrainState, tuple[Metrics, Array, Array]]:
        gradients, (losses, metrics) = self._gradients(
            objective, _gathered(state.params, specs), batch
        )
        gradients, norm = _reduced(gradients, specs)
        scale = jnp.minimum(self.config.gradient_clip / (norm + 1e-12), 1)
        changes, optimiser = self._adamw.update(
            optax.tree.scale(scale, gradients), state.optimiser, state.params
        )
        state = TrainState(state.step + 1, optax.apply_updates(state.params, changes), optimiser)
        return state, (jax.tree.map(jnp.sum, metrics), jnp.isfinite(losses).ravel(), norm)

    def _gradients(self, objective: Objective, params: Any, batch: tuple[Any, Array]) -> Any:
        """This device's part of the whole batch's gradient."""

        def loss(params: Any, part: tuple[Any, Array]) -> tuple[Array, tuple[Array, Metrics]]:
            params = jax.tree.map_with_path(
                lambda path, a: a if self._trains(path) else jax.lax.stop_gradient(a), params
            )
            losses, metrics = jax.vmap(objective.loss, (None, 0, 0))(params, *part)
            return losses.sum() / self.config.batch_size, (losses, metrics)

        gradient = jax.grad(loss, has_aux=True)
        if (count := self.machine.micro_batches) == 1:
            return gradient(params, batch)

        def accumulate(total: Any, part: tuple[Any, Array]) -> tuple[Any, Any]:
            own, details = gradient(params, part)
            return optax.tree.add(total, own), details

        parts = jax.tree.map(lambda a: a.reshape(count, len(a) // count, *a.shape[1:]), batch)
        return jax.lax.scan(accumulate, optax.tree.zeros_like(params), parts)


def _gathered(shares: Any, specs: Any) -> Any:
    def gather(share: Array, spec: PartitionSpec) -> Array:
        return jax.lax.all_gather(share, FSDP, axis=len(spec) - 1, tiled=True) if spec else share

    return jax.tree.map(gather, shares, specs)


def _reduced(gradients: Any, specs: Any) -> tuple[Any, Array]:
    """This device's share of the sum over all devices, and the norm of the whole sum."""
    leaves, structure = jax.tree.flatten(gradients)
    axes = [len(spec) - 1 for spec in jax.tree.leaves(specs)]
    # CPU devices wait for each other once for each array in a sum.
    flat, unravel = ravel_pytree({n: g for n, g in enumerate(leaves) if axes[n] < 0})
    flat = jax.lax.psum(flat, BATCH)
    shares = {
        n: jax.lax.psum_scatter(g, FSDP, scatter_dimension=axes[n], tiled=True)
        for n, g in enumerate(leaves)
        if axes[n] >= 0
    }
    squared = jnp.square(flat).sum()
    if shares:
        shares = jax.lax.psum(shares, DATA)
        squared += jax.lax.psum(optax.tree.norm(shares, squared=True), FSDP)
    summed = unravel(flat) | shares
    return jax.tree.unflatten(structure, [summed[n] for n in sorted(summed)]), jnp.sqrt(squared)


@functools.cache
def _compiled_start(learner: Learner) -> Any:
    return jax.jit(learner._start, compiler_options=sharding.compiler_options(brief=True))


@functools.cache
def _compiled_round(learner: Learner) -> Any:
    brief = learner.config.steps * learner.config.batch_size * learner.example_size < _FEW_STATES
    options = sharding.compiler_options(brief)
    return jax.jit(learner._round, donate_argnums=0, compiler_options=options)
