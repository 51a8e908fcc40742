"""95% intervals, bootstrapped over scenes. The draws are fixed, so compared models share them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

_RESAMPLES = 1000


def resampled_totals(scenes: ArrayLike, values: np.ndarray) -> np.ndarray:
    """Sums [resamples, K] of values [E, K], each row of which belongs to one of `scenes` [E]."""
    names, scene = np.unique(scenes, return_inverse=True)
    count = len(names)
    per_scene = np.zeros((count, values.shape[1]))
    np.add.at(per_scene, scene, values)
    rng = np.random.default_rng(0)
    draws = (np.bincount(rng.integers(count, size=count), None, count) for _ in range(_RESAMPLES))
    return np.stack([times @ per_scene for times in draws])


def interval(resampled: np.ndarray) -> list[float] | None:
    return np.percentile(resampled, [2.5, 97.5]).tolist() if len(resampled) else None


def ratios(scenes: ArrayLike, terms: Mapping[Any, tuple[Any, Any]]) -> dict[Any, Any]:
    """For each name the sum of its parts [E] over the sum of its wholes, and all `intervals`."""
    values = np.array([*terms.values()], float)
    totals = resampled_totals(scenes, values.reshape(2 * len(terms), -1).T).T
    figures, intervals = {}, {}
    for name, (part, whole), parts, wholes in zip(
        terms, values, totals[::2], totals[1::2], strict=True
    ):
        figures[name] = float(part.sum() / whole.sum()) if whole.any() else None
        intervals[name] = interval(parts[wholes > 0] / wholes[wholes > 0])
    return {**figures, "intervals": intervals}


def estimates(scenes: ArrayLike, values: Mapping[Any, Any]) -> dict[Any, Any]:
    """The same for plain means, which leave NaN out."""
    return ratios(scenes, {n: (np.nan_to_num(own), ~np.isnan(own)) for n, own in values.items()})


def with_interval(summary: Mapping[str, Any], name: str, style: str) -> str:
    if summary[name] is None:
        return "-"
    low, high = summary["intervals"][name]
    return f"{summary[name]:{style}} ({low:{style}} to {high:{style}})"
