"""Attention from one receiver to senders that are described relative to it."""

import os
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
        if os.environ.get("POOL") == "max":
            return jnp.where(valid[:, None], nn.relu(nn.Dense(self.width)(hidden)), 0).max(axis=0)
        if os.environ.get("POOL") == "sum":
            return jnp.where(valid[:, None], nn.relu(nn.Dense(self.width)(hidden)), 0).sum(axis=0) / 4
        scores = nn.Dense(self.heads)(hidden)
        weights = jnp.exp(jnp.minimum(scores, 30)) * valid[:, None]
        weights /= 1 + weights.sum(axis=0, keepdims=True)
        return (weights.T @ hidden).ravel()
