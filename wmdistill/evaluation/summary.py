"""From episodes to figures, with 95% intervals bootstrapped over scenes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from tabulate import tabulate

from wmdistill.evaluation.driving import Episodes, Outcome

_RESAMPLES = 1000
_TAIL = np.linspace(0.7, 1, 301)  # The quantiles among which a resampled 95th percentile is found.


class Result(NamedTuple):
    """One driver's episodes [E]."""

    episodes: Episodes
    outcome: Outcome
    log_failed: np.ndarray  # The logged vehicle itself fails, so a failure is not scored.


def summarise(result: Result) -> dict[str, Any]:
    outcome, scored = result.outcome, ~result.log_failed
    everyone = np.ones_like(scored)
    struck = outcome.collision & outcome.struck_from_behind
    ratios = {
        "failure_rate": (outcome.failed & scored, scored),
        "collision_rate": (outcome.collision & scored, scored),
        "at_fault_collision_rate": (outcome.collision & ~struck & scored, scored),
        "struck_from_behind_rate": (struck & scored, scored),
        "off_road_rate": (outcome.off_road & scored, scored),
        "off_route_rate": (outcome.off_route, everyone),
        "red_light_rate": (outcome.red_light, everyone),
        "progress": (outcome.reached, outcome.path_length),
        "ade": (outcome.ade, everyone),
        "log_failure_rate": (result.log_failed, everyone),
    }
    _, scene = np.unique(result.episodes.scenario_id, return_inverse=True)
    figures, resampled = {}, {}
    totals = _resampled_totals(scene, np.array([*ratios.values()], float).reshape(-1, len(scene)).T)
    for (name, (part, whole)), parts, wholes in zip(
        ratios.items(), totals.T[::2], totals.T[1::2], strict=True
    ):
        figures[name] = (
            float(part.sum(dtype=float) / whole.sum(dtype=float)) if whole.any() else None
        )
        resampled[name] = parts[wholes > 0] / wholes[wholes > 0]
    for name, values in (("acceleration_p95", outcome.acceleration), ("jerk_p95", outcome.jerk)):
        figures[name] = float(np.percentile(values, 95))
        levels = np.quantile(values, _TAIL)
        below = _resampled_totals(scene, np.stack([(values <= at).sum(1) for at in levels], axis=1))
        resampled[name] = levels[(below >= 0.95 * below[:, -1:]).argmax(axis=1)]
    intervals = {
        name: np.percentile(values, [2.5, 97.5]).tolist() if len(values) else None
        for name, values in resampled.items()
    }
    counts = {"scenes": int(scene.max()) + 1, "episodes": len(scene)}
    return {**counts, "scored_episodes": int(scored.sum()), **figures, "intervals": intervals}


def _resampled_totals(scene: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Sums [resamples, K] of values [E, K]. The draws are fixed, so drivers share them."""
    count = scene.max() + 1
    per_scene = np.zeros((count, values.shape[1]))
    np.add.at(per_scene, scene, values)
    rng = np.random.default_rng(0)
    draws = (np.bincount(rng.integers(count, size=count), None, count) for _ in range(_RESAMPLES))
    return np.stack([times @ per_scene for times in draws])


_COLUMNS = {  # Heading, and format.
    "failure_rate": ("fails", ".1%"),
    "at_fault_collision_rate": ("at fault", ".1%"),
    "struck_from_behind_rate": ("struck", ".1%"),
    "off_road_rate": ("off-road", ".1%"),
    "off_route_rate": ("off-route", ".1%"),
    "red_light_rate": ("red", ".1%"),
    "progress": ("progress", ".3f"),
    "ade": ("ADE m", ".2f"),
    "acceleration_p95": ("accel.", ".2f"),
    "jerk_p95": ("jerk", ".2f"),
}


def summary_table(summaries: Mapping[str, Mapping[str, Any]]) -> str:
    """A Markdown table that also reads well in a terminal."""
    headings = [heading for heading, _ in _COLUMNS.values()]
    rows = [["", headings[0], "95% interval", *headings[1:]]]
    for name, summary in summaries.items():
        cells = [
            "-" if summary[key] is None else format(summary[key], style)
            for key, (_, style) in _COLUMNS.items()
        ]
        interval = summary["intervals"]["failure_rate"]
        spread = "{:.1%} to {:.1%}".format(*interval) if interval else "-"
        rows.append([name, cells[0], spread, *cells[1:]])
    return tabulate(rows[1:], rows[0], "github", disable_numparse=True)
