"""Attention from receivers to senders that are described relative to them."""

import functools
from typing import NamedTuple

import chex
import flax.linen as nn
import jax.numpy as jnp
import numpy as np

from wmdistill.fusion import materialised
from wmdistill.scene.agents import Array


class RelativeAttention(nn.Module):
    """For one receiver. Its senders have no state of their own, which makes it cheap."""

    width: int
    heads: int
    dtype: str = "float32"

    @nn.compact
    def __call__(self, receiver: Array, relations: Array, valid: Array) -> Array:
        chex.assert_shape(relations, (len(valid), None))
        dense = functools.partial(nn.Dense, dtype=self.dtype)
        hidden = materialised(nn.relu(dense(self.width)(relations) + dense(self.width)(receiver)))
        weights = _attention_weights(dense(self.heads)(hidden).T.astype(jnp.float32), valid)
        return (weights.astype(self.dtype) @ hidden).ravel()


class Links(NamedTuple):
    """Each receiver's K senders."""

    sender: Array  # [..., K]
    relation: Array  # [..., K, R]
    valid: Array


class GatedAttention(nn.Module):
    """A layer of a graph network, for any number of receivers [..., D] with K senders each.

    k_ij = W_k x_j + W_kr r_ij,  v_ij = W_v x_j + W_vr r_ij,  m_i = Σ_j softmax_j(q_i·k_ij/√d) v_ij.
    A gate mixes m_i with the receiver's own state, on which one without senders lives.
    """

    width: int
    heads: int
    head_width: int
    relation_width: int
    dropout: float = 0.0
    dtype: str = "float32"

    def setup(self) -> None:
        inner, dense = self.heads * self.head_width, functools.partial(nn.Dense, dtype=self.dtype)
        self.of_sender = [dense(inner), dense(inner)]
        shape, first = (2, self.relation_width, inner), nn.initializers.lecun_normal(batch_axis=0)
        self.of_relation = self.param("of_relation", first, shape)
        self.of_receiver, self.gate, self.out = dense(3 * inner), dense(inner), dense(self.width)
        self.widen, self.narrow = dense(4 * self.width), dense(self.width)
        # Each branch starts small, so that a deep stack starts near the identity.
        self.scales = [nn.LayerNorm(scale_init=nn.initializers.constant(0.2)) for _ in range(2)]
        self.norms = [nn.LayerNorm() for _ in range(3)]
        self.drop = nn.Dropout(self.dropout)

    def offer(self, senders: Array) -> Array:
        """[2, ..., heads × d]: keys and values. They are the same for all, so they can be kept."""
        normed = self.norms[0](senders)
        return jnp.stack([part(normed) for part in self.of_sender])

    def __call__(self, state: Array, offers: Array, links: Links) -> Array:
        chex.assert_equal_shape_prefix([state, *links], state.ndim - 1)
        query, own, bias = jnp.split(self.of_receiver(self.norms[1](state)), 3, axis=-1)
        keys, values = (part.reshape(-1, own.shape[-1])[links.sender] for part in offers)
        # W_kr and W_vr act once for each receiver, on its side of the sums, and not for each edge.
        by_head = self.heads, self.head_width
        of_key, of_value = self.of_relation.astype(self.dtype).reshape(2, -1, *by_head)
        member = np.eye(self.heads, dtype=bool).repeat(self.head_width, axis=1)
        wanted = jnp.einsum("...hd,rhd->...hr", query.reshape(*own.shape[:-1], *by_head), of_key)
        scores = jnp.einsum("...hi,...ki->...hk", query[..., None, :] * member, keys)
        scores += jnp.einsum("...hr,...kr->...hk", wanted, links.relation)
        scores = scores.astype(jnp.float32) * self.head_width**-0.5
        weights = _attention_weights(scores, links.valid[..., None, :]).astype(self.dtype)
        related = jnp.einsum("...hk,...kr->...hr", weights, links.relation)
        mixed = jnp.split(jnp.einsum("...hk,...ki->...hi", weights, values), self.heads, axis=-1)
        message = jnp.concatenate([part[..., head, :] for head, part in enumerate(mixed)], axis=-1)
        message += jnp.einsum("...hr,rhd->...hd", related, of_value).reshape(own.shape)
        gate = nn.sigmoid(self.gate(message) + bias)
        state += self._branch(0, self.out(message + gate * (own - message)))
        return state + self._branch(1, self.narrow(nn.relu(self.widen(self.norms[2](state)))))

    def _branch(self, number: int, change: Array) -> Array:
        return self.drop(self.scales[number](change), not self.has_rng("dropout"))


def _attention_weights(scores: Array, valid: Array) -> Array:
    """The 1 in the sum lets a head attend to nobody."""
    weights = jnp.exp(jnp.minimum(scores, 30)) * valid
    return weights / (1 + weights.sum(axis=-1, keepdims=True))


class FourierEmbedding(nn.Module):
    """Waves of learned frequencies over `scalars`, and plain `features`, through one MLP."""

    width: int
    frequencies: int
    dtype: str = "float32"

    @nn.compact
    def __call__(self, scalars: Array, features: Array) -> Array:
        hidden = nn.Dense(self.width, dtype=self.dtype)(features)
        if self.frequencies:
            shape = scalars.shape[-1], self.frequencies
            cycles = scalars[..., None] * self.param("rates", nn.initializers.normal(0.1), shape)
            waves = _wave(jnp.concatenate([cycles, cycles + 0.25], axis=-1))
            mix = nn.Dense(self.width, use_bias=False, dtype=self.dtype)
            hidden += mix(waves.reshape(*scalars.shape[:-1], -1))
        return nn.relu(nn.Dense(self.width, dtype=self.dtype)(nn.relu(hidden)))


def _wave(cycles: Array) -> Array:
    """A sine made of parabolas: it serves as well, and a CPU can vectorise it."""
    phase = cycles - jnp.round(cycles)
    return 8 * phase * (1 - 2 * jnp.abs(phase))
