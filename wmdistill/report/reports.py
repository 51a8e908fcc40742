"""What the pages of `train`, `evaluate` and `stress` hold."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from wmdistill import files
from wmdistill.evaluation.benchmark import Trial
from wmdistill.evaluation.clips import clip_table
from wmdistill.evaluation.replays import replay_episodes, with_scenes
from wmdistill.evaluation.stress.summary import CONDITIONS, stress_table
from wmdistill.evaluation.summary import Result, summary_table
from wmdistill.models.exports import load_export
from wmdistill.report.films import Film, episode_film
from wmdistill.report.page import NAME, Chart, Line, write_page
from wmdistill.scene.scene import DT, HORIZON, Scene
from wmdistill.sim.protocols import Teacher
from wmdistill.training.board import read_scalars
from wmdistill.training.workdir import Workdir

_SCALARS = {
    "loss": "Training loss",
    "tuning/failure_rate": "Failure rate on the tuning scenes",
    "tuning/ade": "ADE on the tuning scenes (m)",
    "rollout/collision_rate": "Collisions in the student's rollouts",
}
_INTERVALS = "Intervals are 95%, over scenes."


def episode_films(
    splits: Mapping[str, Sequence[Scene]],
    episodes: Sequence[Sequence[Any]],
    trials: Mapping[str, Trial],
    teacher: Teacher | None = None,
) -> list[Film]:
    """Of episodes that are given as a scene's id and a track's."""
    if not episodes:
        return []
    wanted = with_scenes(splits.values(), episodes)
    drives = replay_episodes(wanted, trials, teacher)
    return [episode_film(*one, own) for one, own in zip(wanted, drives, strict=True)]


def report_training(
    workdir: Workdir,
    metrics: Mapping[str, Any],
    splits: Mapping[str, Sequence[Scene]],
    teacher: Any = None,
) -> None:
    rows = {name: row for name, row in metrics.items() if isinstance(row, dict)}
    boards = {own.name: read_scalars(own) for own in files.entries(workdir.board(""))}
    charts = [
        Chart(title, "updates", {n: Line(*own[tag]) for n, own in boards.items() if tag in own})
        for tag, title in _SCALARS.items()
    ]
    films, table = [], (summary_table if "student" in rows else clip_table)(rows, "html")
    if worst := metrics.get("worst_episodes"):
        models: Any = {
            n: load_export(workdir.export(n)) for n in ("cloned", "student") if n in rows
        }
        teacher = load_export(workdir.export("world_model")) if teacher is None else teacher
        films = episode_films(splits, worst, {n: Trial(own) for n, own in models.items()}, teacher)
    caption = f"On the {metrics['split']} scenes. {_INTERVALS}"
    write_page(workdir.path / NAME, "Training", caption, table, charts, films)


def report_evaluation(
    folder: files.PathLike,
    summaries: Mapping[str, Mapping[str, Any]],
    results: Mapping[str, Result],
    conditions: Mapping[str, Any],
    films: Sequence[Film],
) -> None:
    shares = np.linspace(0, 1, 101)

    def spread(title: str, figure: Any) -> Chart:
        lines = {n: np.quantile(figure(own.outcome), shares) for n, own in results.items()}
        return Chart(title, "share of episodes", {n: Line(shares, y) for n, y in lines.items()})

    charts = [
        spread("ADE (m)", lambda outcome: outcome.ade),
        spread("Progress", lambda outcome: outcome.reached / outcome.path_length),
        spread("Greatest acceleration (m/s²)", lambda outcome: outcome.acceleration.max(axis=1)),
    ]
    table = summary_table(summaries, "html")
    write_page(
        files.locate(folder) / NAME, "Evaluation", _caption(conditions), table, charts, films
    )


def report_stress(
    folder: files.PathLike, metrics: Mapping[str, Any], films: Sequence[Film]
) -> None:
    summaries, times, charts = metrics["interventions"], DT * np.arange(1, HORIZON + 1), []
    for name, summary in summaries.items():
        for figure, label in (("speed", "responder's speed (m/s)"), ("gap", "gap (m)")):
            curves = {c: summary["curves"].get(f"{c}_{figure}") for c in CONDITIONS}
            lines = {c: Line(times, v["mean"], v["intervals"]) for c, v in curves.items() if v}
            charts.append(Chart(f"{name.replace('_', ' ')}: {label}", "seconds", lines))
    conditions = {name: value for name, value in metrics.items() if name != "interventions"}
    caption = f"{_caption(conditions)} Cells are normal → forced."
    write_page(
        files.locate(folder) / NAME,
        "Stress test",
        caption,
        stress_table(summaries, "html"),
        charts,
        films,
    )


def _caption(conditions: Mapping[str, Any]) -> str:
    known = (f"{name}: {value}" for name, value in conditions.items() if value is not None)
    return f"With {'; '.join(known)}. {_INTERVALS}"
