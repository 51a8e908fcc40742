"""From episodes to figures, with 95% intervals bootstrapped over scenes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from tabulate import tabulate

from wmdistill.evaluation.driving import Episodes, Outcome
from wmdistill.evaluation.intervals import interval, ratios, resampled_totals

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
    terms = {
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
    scenes = result.episodes.scenario_id
    figures = ratios(scenes, terms)
    intervals = figures.pop("intervals")
    for name, values in (("acceleration_p95", outcome.acceleration), ("jerk_p95", outcome.jerk)):
        figures[name] = float(np.percentile(values, 95))
        levels = np.quantile(values, _TAIL)
        below = resampled_totals(scenes, np.stack([(values <= at).sum(1) for at in levels], axis=1))
        intervals[name] = interval(levels[(below >= 0.95 * below[:, -1:]).argmax(axis=1)])
    counts = {"scenes": len(set(scenes)), "episodes": len(scenes)}
    return {**counts, "scored_episodes": int(scored.sum()), **figures, "intervals": intervals}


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


def summary_table(summaries: Mapping[str, Mapping[str, Any]], markup: str = "github") -> str:
    """By default Markdown, which also reads well in a terminal."""
    headings = [heading for heading, _ in _COLUMNS.values()]
    rows = [["", headings[0], "95% interval", *headings[1:]]]
    for name, summary in summaries.items():
        cells = [
            "-" if summary[key] is None else format(summary[key], style)
            for key, (_, style) in _COLUMNS.items()
        ]
        bounds = summary["intervals"]["failure_rate"]
        spread = "{:.1%} to {:.1%}".format(*bounds) if bounds else "-"
        rows.append([name, cells[0], spread, *cells[1:]])
    return tabulate(rows[1:], rows[0], markup, disable_numparse=True)
