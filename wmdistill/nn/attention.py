"""Attention from one receiver to senders that are described relative to it."""

import chex
import flax.linen as nn
import jax.numpy as jnp

from wmdistill.scene.agents import Array


class RelativeAttention(nn.Module):
    width: int
    heads: int

    @nn.compact
    def __call__(self, receiver: Array, relations: Array, valid: Array) -> Array:
        chex.assert_shape(relations, (len(valid), None))
        hidden = nn.relu(nn.Dense(self.width)(relations) + nn.Dense(self.width)(receiver)[None])
        scores = nn.Dense(self.heads)(hidden)
        # The 1 in the sum lets a head attend to nobody.
        weights = jnp.exp(jnp.minimum(scores, 30)) * valid[:, None]
        weights /= 1 + weights.sum(axis=0, keepdims=True)
        return (weights.T @ hidden).ravel()
