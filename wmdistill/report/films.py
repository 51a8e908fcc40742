"""Logs, episodes and stress trials in one form, which videos and pages draw."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from wmdistill.report.style import ACTOR, DRIVEN, OTHERS, agent_colours
from wmdistill.scene.scene import HORIZON, PRESENT, Scene

if TYPE_CHECKING:  # A log is drawn without them.
    from wmdistill.evaluation.replays import Replay
    from wmdistill.evaluation.stress.trials import Trial


class Shot(NamedTuple):
    """One course of events."""

    poses: np.ndarray  # [T, A, 3]: x and y from the scene's origin, and heading; NaN where absent
    signals: np.ndarray  # [T, G]
    failed: np.ndarray  # [T]: the followed agent has, by then
    plans: Mapping[str, np.ndarray] = {}  # As in a `Replay`.


class Film(NamedTuple):
    """Shots of the same agents, to be shown side by side."""

    title: str
    scene: Scene
    first_step: int
    sizes: np.ndarray  # [A, 2]
    colours: Sequence[str]  # [A]
    watched: Sequence[int]  # The agents to keep in view. Unless it is all, the first is followed.
    shots: Mapping[str, Shot]


def _sizes(scene: Scene) -> np.ndarray:
    """At the present, or else when first seen."""
    valid = scene.tracks.valid
    step = np.where(valid[:, PRESENT], PRESENT, valid.argmax(axis=1))
    return np.asarray(scene.tracks.size[np.arange(len(step)), step, :2])


def log_film(scene: Scene) -> Film:
    tracks = scene.tracks
    poses = np.dstack([tracks.position[..., :2], tracks.heading])
    poses = np.where(tracks.valid[..., None], poses, np.nan).swapaxes(0, 1)
    shot = Shot(poses, scene.signals.state.T, np.zeros(len(poses), bool))
    colours = agent_colours(tracks.kind, tracks.is_sdc)
    return Film(scene.id, scene, 0, _sizes(scene), colours, (), {scene.id: shot})


def episode_film(scene: Scene, track_id: int, replays: Mapping[str, Replay]) -> Film:
    ids, signals = scene.tracks.id.tolist(), len(scene.signals.lane)
    shots = {
        name: Shot(
            own.poses[:, : len(ids)], own.signals[:, :signals], _since(own.failed), own.plans
        )
        for name, own in replays.items()
    }
    car, colours = ids.index(track_id), [DRIVEN if one == track_id else OTHERS for one in ids]
    title = f"{scene.id}, track {(scene.track_names or ids)[car]}"
    return Film(title, scene, PRESENT, _sizes(scene), colours, [car], shots)


def stress_film(trial: Trial) -> Film:
    """The first seed. Only a stalled car is ever near enough to show, of those that are made up."""
    from wmdistill.evaluation.stress.interventions import INTERVENTIONS

    scene, pair = trial.scene, trial.pair
    rows = np.flatnonzero(scene.tracks.valid[:, PRESENT])
    responder, actor = map(scene.tracks.id[rows].tolist().index, (pair.responder, pair.actor))
    colours = [OTHERS] * len(rows) + [ACTOR]
    colours[actor], colours[responder] = ACTOR, DRIVEN
    signals, shots = np.tile(scene.signals.state[:, PRESENT], (HORIZON, 1)), {}
    for name, run in (("normal", trial.normal), ("forced", trial.forced)):
        poses = run.poses[0].copy()
        if not (INTERVENTIONS[pair.intervention].alone and run is trial.forced):
            poses[:, -1] = np.nan
        shots[name] = Shot(poses, signals, _since(run.gap[0] < 0))
    title = f"{pair.intervention.replace('_', ' ')}: {scene.id}, track {pair.responder}"
    sizes = _sizes(scene)[np.append(rows, rows[actor])]
    return Film(title, scene, PRESENT + 1, sizes, colours, [responder, actor], shots)


def _since(events: np.ndarray) -> np.ndarray:
    return np.asarray(np.cumsum(events) > 0)
