"""From trials to a table of pairs, and from that to figures with intervals and response curves."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from tabulate import tabulate

from wmdistill.evaluation.intervals import estimates, with_interval
from wmdistill.evaluation.stress.interventions import INTERVENTIONS
from wmdistill.evaluation.stress.manifest import Pair
from wmdistill.evaluation.stress.trials import Trial, run_pairs
from wmdistill.evaluation.unanchored import AnyTraffic
from wmdistill.progress import progress_bar
from wmdistill.scene import polylines
from wmdistill.scene.scene import PRESENT, Scene
from wmdistill.sim.protocols import Policy

CONDITIONS = ("normal", "forced")
_AT_3_S = 29


class Measured(NamedTuple):
    """One pair's means over its seeds."""

    pair: Pair
    figures: dict[str, float]
    curves: dict[str, np.ndarray]  # [80]


def run_stress(
    scenes: Sequence[Scene],
    pairs: Sequence[Pair],
    traffic: AnyTraffic,
    policy: Policy | None = None,
    rollouts: int = 4,
    seed: int = 0,
    filmed: int = 0,
) -> tuple[list[Measured], list[Trial]]:
    """Also keeps, of each intervention, the `filmed` whole trials with the least forced gap."""
    measured, kept = [], dict[str, list[Trial]]()
    trials = run_pairs(scenes, pairs, traffic, policy, rollouts, seed)
    with progress_bar("stress", len(pairs), "pair", iterable=trials, delay=2) as counted:
        for trial in counted:
            measured.append(_measure(trial))
            own = [*kept.get(name := trial.pair.intervention, []), trial]
            kept[name] = sorted(own, key=lambda one: one.forced.gap[0].min())[:filmed]
    return measured, [trial for name in INTERVENTIONS for trial in kept.get(name, [])]


def _measure(trial: Trial) -> Measured:
    figures, curves = dict[str, float](), dict[str, np.ndarray]()
    for condition, run in zip(CONDITIONS, (trial.normal, trial.forced), strict=True):
        least = run.gap.min(axis=1)
        own = {
            "pair_collision_rate": np.where(np.isnan(least), np.nan, least < 0),
            "scene_collision_rate": run.scene_collisions,
            "minimum_gap": least,
            "minimum_time_to_collision": run.time_to_collision,
        }
        figures |= {f"{condition}_{name}": float(values.mean()) for name, values in own.items()}
        curves |= {f"{condition}_speed": run.speed.mean(0), f"{condition}_gap": run.gap.mean(0)}
    curves["speed_change"] = curves["forced_speed"] - curves["normal_speed"]
    figures["speed_change_at_3_s"] = float(curves["speed_change"][_AT_3_S])
    poses = trial.normal.poses
    figures["shift"] = _apart(trial, trial.forced.poses)
    figures["seed_noise"] = _apart(trial, np.roll(poses, 1, axis=0)) if len(poses) > 1 else np.nan
    return Measured(trial.pair, figures, curves)


def _apart(trial: Trial, poses: np.ndarray) -> float:
    """The mean distance from the normal run, of every real agent that no script moves."""
    tracks, pair = trial.scene.tracks, trial.pair
    free = tracks.id[tracks.valid[:, PRESENT]] != pair.actor
    free |= INTERVENTIONS[pair.intervention].made_up
    return float(polylines.planar_length(poses - trial.normal.poses)[..., :-1][..., free].mean())


def summarise_pairs(measured: Sequence[Measured]) -> dict[str, Any]:
    """For each intervention. A figure that does not apply is None."""
    summaries = {}
    for name in INTERVENTIONS:
        if not (own := [one for one in measured if one.pair.intervention == name]):
            continue
        scenes = [one.pair.scenario_id for one in own]
        summary = estimates(scenes, {f: [one.figures[f] for one in own] for f in own[0].figures})
        curves = {}
        for curve in own[0].curves:
            steps = estimates(scenes, dict(enumerate(np.array([o.curves[curve] for o in own]).T)))
            if (intervals := steps.pop("intervals"))[0]:
                curves[curve] = {"mean": [*steps.values()], "intervals": [*intervals.values()]}
        summaries[name] = {
            "pairs": len(own),
            "scenes": len(set(scenes)),
            **summary,
            "curves": curves,
        }
    return summaries


def pair_table(measured: Sequence[Measured]) -> dict[str, list[Any]]:
    names = "intervention", "scenario_id", "responder", "actor"
    return {name: [getattr(one.pair, name) for one in measured] for name in names} | {
        name: [one.figures[name] for one in measured] for name in measured[0].figures
    }


_COLUMNS = {
    "pair_collision_rate": ("pair collides", ".1%"),
    "scene_collision_rate": ("scene collides", ".1%"),
    "minimum_gap": ("min. gap m", ".1f"),
    "minimum_time_to_collision": ("min. TTC s", ".1f"),
}


def stress_table(summaries: Mapping[str, Mapping[str, Any]], markup: str = "github") -> str:
    """Normal → forced, and the latter's 95% interval."""
    rows = []
    for name, summary in summaries.items():
        row = {"": name, "pairs": summary["pairs"]}
        for figure, (heading, style) in _COLUMNS.items():
            normal = summary[f"normal_{figure}"]
            before = "" if normal is None else f"{normal:{style}} → "
            row[heading] = before + with_interval(summary, f"forced_{figure}", style)
        row["speed at 3 s, m/s"] = with_interval(summary, "speed_change_at_3_s", "+.2f")
        noise = "-" if summary["seed_noise"] is None else f"{summary['seed_noise']:.2f}"
        row["shift / seed noise, m"] = f"{summary['shift']:.2f} / {noise}"
        rows.append(row)
    return tabulate(rows, "keys", markup, disable_numparse=True)
