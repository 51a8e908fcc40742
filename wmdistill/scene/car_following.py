"""The intelligent driver model (Treiber, Hennecke and Helbing, 2000), for NumPy and JAX alike."""

from typing import NamedTuple

from wmdistill.scene.agents import Array


class Temper(NamedTuple):
    acceleration: Array = 1.8  # m/s²
    braking: Array = 2.5  # m/s², with comfort
    headway: Array = 1.2  # s
    margin: Array = 2.0  # m, at rest

    def free_road(self, speed: Array, wanted: Array) -> Array:
        """a·(1 - (v/v₀)⁴)"""
        return self.acceleration * (1 - (speed / wanted) ** 4)

    def caution(self, speed: Array, gap: Array, lead_speed: Array) -> Array:
        """a·(s*/s)², to be subtracted, where s* = s₀ + max(0, v·T + v·Δv / 2√(a·b))."""
        closing = (speed - lead_speed) / (2 * (self.acceleration * self.braking) ** 0.5)
        wanted_gap = self.margin + (speed * (self.headway + closing)).clip(0)
        return self.acceleration * (wanted_gap / gap.clip(0.1)) ** 2
