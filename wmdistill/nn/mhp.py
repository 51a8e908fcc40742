"""The multi-hypothesis Laplace head, and its loss (MHP NLL).

Shapes: M hypotheses, D outputs; leading axes are free.
"""

from typing import Literal, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp

from wmdistill.scene.agents import Array

_MIN_LOG_SCALE = -4.0

Likelihood = Literal["laplace", "gaussian"]


class Hypotheses(NamedTuple):
    location: Array  # [M, D]
    log_scale: Array  # [M, D]
    logit: Array  # [M]

    def most_probable(self) -> Array:
        """Never an average: the mean of two good plans can be a bad one."""
        best = self.logit.argmax(axis=-1)[..., None, None]
        return jnp.take_along_axis(self.location, best, axis=-2)[..., 0, :]

    def rescaled(self, offset: Array, unit: Array) -> Hypotheses:
        """The same distribution of `offset + unit * y`."""
        offset, unit = offset[..., None, :], unit[..., None, :]
        return Hypotheses(offset + unit * self.location, self.log_scale + jnp.log(unit), self.logit)


class LaplaceHead(nn.Module):
    outputs: int
    hypotheses: int = 5

    @nn.compact
    def __call__(self, features: Array) -> Hypotheses:
        small = nn.initializers.variance_scaling(0.01, "fan_in", "normal")
        shape = (*features.shape[:-1], self.hypotheses, self.outputs)

        def per_output(name: str) -> Array:
            size = self.hypotheses * self.outputs
            return nn.Dense(size, kernel_init=small, name=name)(features).reshape(shape)

        # A floor, so that outputs which are exactly predictable cannot earn without bound.
        log_scale = _MIN_LOG_SCALE + jax.nn.squareplus(per_output("scale") - _MIN_LOG_SCALE, 1.0)
        logit = nn.Dense(self.hypotheses, kernel_init=small, name="logit")(features)
        return Hypotheses(per_output("location"), log_scale, logit)


def mhp_nll(
    hypotheses: Hypotheses,
    target: Array,
    weight: Array,
    distance_weight: Array,
    relaxation: float = 0.05,
    likelihood: Likelihood = "laplace",
) -> tuple[Array, Array]:
    """The loss, and which hypothesis won.

        NLL_m = Σ_d w_d·(|y_d - μ_md|·exp(-s_md) + s_md + ln 2) / Σ_d w_d
        m*    = argmin_m Σ_d u_d·|y_d - μ_md|
        loss  = (1 - ε)·NLL_m* + ε·mean of the others' NLL - ln softmax(c)_m*

    `weight` is w, zero for a missing output; `distance_weight` is u; `relaxation` is ε. The winner
    is chosen by distance because, by likelihood, one hypothesis can win everything by widening.
    """
    location, log_scale, logit = hypotheses
    count = logit.shape[-1]
    chex.assert_shape([location, log_scale], (*logit.shape, target.shape[-1]))
    chex.assert_shape([target, weight, distance_weight], (*logit.shape[:-1], None))
    error = jnp.abs(target[..., None, :] - location)
    standardised = error * jnp.exp(-log_scale)
    if likelihood == "laplace":
        terms = standardised + log_scale + jnp.log(2.0)
    else:
        terms = standardised**2 / 2 + log_scale + jnp.log(2 * jnp.pi) / 2
    share = weight / jnp.maximum(weight.sum(axis=-1, keepdims=True), 1e-6)
    nll = (terms * share[..., None, :]).sum(axis=-1)
    winner = (error * distance_weight[..., None, :]).sum(axis=-1).argmin(axis=-1)
    won = jax.nn.one_hot(winner, count)
    credit = won if count == 1 else won * (1 - relaxation) + (1 - won) * relaxation / (count - 1)
    return (credit * nll - won * jax.nn.log_softmax(logit)).sum(axis=-1), winner
