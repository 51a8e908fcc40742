"""Attention from one receiver to senders that are described relative to it."""

import functools

import chex
import flax.linen as nn
import jax.numpy as jnp

from wmdistill.scene.agents import Array


class RelativeAttention(nn.Module):
    width: int
    heads: int
    dtype: str = "float32"

    @nn.compact
    def __call__(self, receiver: Array, relations: Array, valid: Array) -> Array:
        chex.assert_shape(relations, (len(valid), None))
        dense = functools.partial(nn.Dense, dtype=self.dtype)
        hidden = nn.relu(dense(self.width)(relations) + dense(self.width)(receiver)[None])
        scores = dense(self.heads)(hidden).astype(jnp.float32)
        # The 1 in the sum lets a head attend to nobody.
        weights = jnp.exp(jnp.minimum(scores, 30)) * valid[:, None]
        weights /= 1 + weights.sum(axis=0, keepdims=True)
        return (weights.T.astype(self.dtype) @ hidden).ravel()
