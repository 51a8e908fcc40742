"""Steers the reverse process down the gradient of costs, taken through the denoiser."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wmdistill.models.diffusion.controls import LIMIT, executed
from wmdistill.models.diffusion.drafts import Draft
from wmdistill.models.diffusion.model import DiffusionModel, Encoding, first_noise
from wmdistill.scene.agents import Array
from wmdistill.scene.gathering import take
from wmdistill.settings import bounded

_LONGER, _SHORTER = 1.2, 0.5


@dataclasses.dataclass(frozen=True)
class GuidanceConfig:
    steps: int = bounded(6, 0, 1000)  # Of the gradient, at each level of noise.
    rate: float = 0.5  # A step is this times the gradient,
    radius: float = 1.5  # and at most this long, in deviations of the noise, for each agent.
    # Further steps on the clean controls themselves, which are cheap, and at most so long.
    final_steps: int = bounded(20, 0, 1000)
    final_radius: float = 0.2


class Player(NamedTuple):
    """It lowers its own cost, by changing its own controls."""

    cost: Callable[[Draft], Array]
    owns: Array = True  # [40, N]
    moves: int = 1  # For each of the configured steps.


class _Stride(NamedTuple):
    """For each agent's acceleration and yaw rate [N, 2], whose gradients differ a lot in size."""

    share: Array  # Of the longest step. It halves whenever the gradient turns back.
    gradient: Array

    def step(self, gradient: Array, rate: float, radius: float) -> tuple[_Stride, Array]:
        turned = (gradient * self.gradient).sum(axis=0) < 0
        share = jnp.minimum(self.share * jnp.where(turned, _SHORTER, _LONGER), 1)
        length = jnp.sqrt((gradient**2).sum(axis=0)) + 1e-12
        return _Stride(share, gradient), -gradient * share * jnp.minimum(rate, radius / length)


def guided_draft(
    model: DiffusionModel,
    encoding: Encoding,
    blank: Draft,
    players: Sequence[Player],
    config: GuidanceConfig,
    key: Array,
) -> Draft:
    """The players take turns, in their order. With none, it is a plain sample."""
    situation, noise = encoding.situation, first_noise(key, blank.rows)

    def descend(
        values: Array, as_controls: Callable[[Array], Array], steps: int, radius: float
    ) -> Array:
        if not (players and steps):
            return values

        def move(carry: tuple[Array, _Stride], turn: Array) -> tuple[Any, None]:
            def cost(moved: Array) -> Array:
                draft = blank.driven(situation, as_controls(moved))
                return jax.lax.switch(turn, [player.cost for player in players], draft)

            values, strides = carry
            stride = take(strides, turn)
            stride, step = stride.step(jax.grad(cost)(values) * owned[turn], config.rate, radius)
            strides = jax.tree.map(lambda old, new: old.at[turn].set(new), strides, stride)
            return (values + step, strides), None

        owned = jnp.stack([jnp.broadcast_to(p.owns, values.shape[:2])[..., None] for p in players])
        turns = np.tile(np.repeat(np.arange(len(players)), [p.moves for p in players]), steps)
        strides = _Stride(jnp.ones((len(players), *values.shape[1:])), owned * jnp.zeros(2))
        return jax.lax.scan(move, (values, strides), turns)[0][0]

    def guide(noisy: Array, denoise: Callable[[Array], Array]) -> Array:
        return descend(noisy, denoise, config.steps, config.radius)

    controls = model.sample(encoding, noise, key, guide)
    controls = descend(controls, _bounded, config.final_steps, config.final_radius)
    draft = blank.driven(situation, _bounded(controls))
    return draft._replace(controls=executed(draft.agents))


def _bounded(controls: Array) -> Array:
    return controls.clip(-LIMIT, LIMIT)
