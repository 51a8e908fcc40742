"""Noise schedules, and the reverse process for any denoiser that predicts the clean sample."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wmdistill.scene.agents import Array

Schedule = Literal["log", "cosine"]
type Denoiser = Callable[[Array, Array], Array]  # A noisy sample and its ᾱ, to the clean one.
# Improves a noisy sample, given the denoiser at its level.
type Guide = Callable[[Array, Callable[[Array], Array]], Array]

_LOG_OFFSET = 10**-2.5


def signal_shares(schedule: Schedule, levels: int) -> np.ndarray:
    """ᾱ at the levels 0, which is clean, to `levels`."""
    s = np.arange(levels + 1) / levels
    if schedule == "cosine":
        left = np.cos(np.pi / 2 * (s + 0.008) / 1.008) ** 2
    else:
        left = np.log((1 + _LOG_OFFSET) / (s + _LOG_OFFSET))
    left = np.maximum(left / left[0], 1e-9)
    return np.cumprod(np.append(1, np.maximum(left[1:] / left[:-1], 1e-3))).astype(np.float32)


def noised(clean: Array, share: Array, noise: Array) -> Array:
    return jnp.sqrt(share) * clean + jnp.sqrt(1 - share) * noise


class Sampler(NamedTuple):
    shares: np.ndarray  # ᾱ at each level that is visited, the noisiest first.
    stochastic: bool  # DDPM, or else DDIM.

    @classmethod
    def of(cls, schedule: Schedule, levels: int, steps: int, stochastic: bool) -> Sampler:
        """It visits `steps` levels, evenly spaced from the last to the first."""
        visited = np.linspace(levels, 1, min(steps, levels)).round().astype(int)
        return cls(signal_shares(schedule, levels)[visited], stochastic)

    def __call__(
        self, denoise: Denoiser, noise: Array, key: Array, guide: Guide | None = None
    ) -> Array:
        """u' = √ᾱ'·û + √(1 − ᾱ' − σ²)·ε̂ + σ·ε,  σ² = (1 − ᾱ/ᾱ')·(1 − ᾱ')/(1 − ᾱ), or 0 in DDIM.

        After the last level ᾱ' is 1, so the result is the last û.
        """

        def step(noisy: Array, level: tuple[Array, Array, Array]) -> tuple[Array, None]:
            share, following, own = level
            if guide:
                noisy = guide(noisy, lambda moved: denoise(moved, share))
            clean = denoise(noisy, share)
            implied = (noisy - jnp.sqrt(share) * clean) / jnp.sqrt(1 - share)
            if self.stochastic:
                fresh = (1 - share / following) / (1 - share)
                implied = noised(implied, 1 - fresh, jax.random.normal(own, noisy.shape))
            return noised(clean, following, implied), None

        following = np.append(self.shares[1:], np.float32(1))
        levels = self.shares, following, jax.random.split(key, len(following))
        return jax.lax.scan(step, noise, levels)[0]
