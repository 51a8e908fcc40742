"""A stress test's response curves and videos."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from wmdistill.evaluation.stress.interventions import INTERVENTIONS
from wmdistill.evaluation.stress.summary import CONDITIONS
from wmdistill.evaluation.stress.trials import Trial
from wmdistill.report.video import Shot, write_video
from wmdistill.scene.scene import DT, HORIZON, PRESENT

_ACTOR, _RESPONDER, _OTHERS = "#d6336c", "#2b6cb0", "#adb5bd"
_ROWS = {"speed": "responder's speed (m/s)", "gap": "gap (m)"}


def draw_stress(folder: Path, summaries: Mapping[str, Any], trials: Sequence[Trial]) -> None:
    _curves(summaries).savefig(folder / "curves.png", dpi=100)
    (folder / "videos").mkdir()
    for number, trial in enumerate(trials):
        _film(folder / "videos" / f"{trial.pair.intervention}-{number}.gif", trial)


def _curves(summaries: Mapping[str, Any]) -> Figure:
    figure = Figure(figsize=(3 * len(summaries) + 1, 5.5), layout="tight")
    grid = figure.subplots(len(_ROWS), len(summaries), sharex=True, sharey="row", squeeze=False)
    times = DT * np.arange(1, HORIZON + 1)
    for column, (name, summary) in zip(grid.T, summaries.items(), strict=True):
        for axes, row in zip(column, _ROWS, strict=True):
            for condition, colour in zip(CONDITIONS, (_RESPONDER, _ACTOR), strict=True):
                if curve := summary["curves"].get(f"{condition}_{row}"):
                    axes.plot(times, curve["mean"], color=colour, label=condition)
                    axes.fill_between(
                        times, *np.transpose(curve["intervals"]), color=colour, alpha=0.15
                    )
        column[0].set_title(f"{name.replace('_', ' ')} ({summary['pairs']})")
        column[-1].set_xlabel("time (s)")
    for axes, label in zip(grid[:, 0], _ROWS.values(), strict=True):
        axes.set_ylabel(label)
    grid[0, 0].legend()
    return figure


def _film(path: Path, trial: Trial) -> None:
    """The first seed. Only a stalled car is ever near enough to show, of those that are made up."""
    tracks, pair = trial.scene.tracks, trial.pair
    rows = np.flatnonzero(tracks.valid[:, PRESENT])
    responder, actor = (tracks.id[rows].tolist().index(own) for own in (pair.responder, pair.actor))
    colours = [_OTHERS] * len(rows) + [_ACTOR]
    colours[actor], colours[responder] = _ACTOR, _RESPONDER
    sizes = tracks.size[np.append(rows, rows[actor]), PRESENT]
    shots = {}
    for condition, run in zip(CONDITIONS, (trial.normal, trial.forced), strict=True):
        shown = len(rows) + (INTERVENTIONS[pair.intervention].alone and run is trial.forced)
        shots[condition] = Shot(run.poses[0, :, :shown], sizes[:shown], colours[:shown])
    watched = np.concatenate([shot.poses[:, [responder, actor], :2] for shot in shots.values()])
    write_video(path, trial.scene, shots, watched.reshape(-1, 2))
