"""Chooses scenes or episodes, and writes their pictures or videos."""

import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from wmdistill import files
from wmdistill.data.loading import scenes_named
from wmdistill.errors import InputError
from wmdistill.report.films import Film, log_film
from wmdistill.report.video import write_video
from wmdistill.scene.scene import Scene

_STILL, _MOVING = ("png", "svg", "pdf"), ("gif", "mp4")


def render(
    splits: Mapping[str, Sequence[Scene]],
    output: Path,
    ids: Sequence[str],
    count: int,
    step: int,
    format: str = "png",
    policies: Sequence[str] = (),
    track: int | None = None,
) -> int:
    """Returns the number of files. `format` is that of those in a folder."""
    suffix = output.suffix.lower()[1:]
    single = suffix in (*_STILL, *_MOVING, "jpg", "jpeg")
    format, possible = suffix if single else format, (*_STILL[: 1 if policies else None], *_MOVING)
    if format not in possible:
        raise InputError(f"--output={output}: it can be {', '.join(possible)}, not {format}")
    if single and len(ids) > 1:
        raise InputError(f"--output={output} holds one scene; for several, name a folder")
    if track is not None and not (policies and len(ids) == 1):
        raise InputError("--track goes with one --scene, and a --policy to drive it")
    files.require_writable(output, directory=not single)
    count, splits = 1 if single else count, scenes_named(splits, ids) if ids else splits
    if policies:
        films = _episodes(splits, policies, track, count)
    else:
        films = [*map(log_film, _spread([*splits.values()], len(ids) or count))]
    with files.staged(output) as draft:
        if not single:
            draft.mkdir()
        for number, film in enumerate(films):
            name = re.sub(r"[^\w.@-]", "_", f"{number:03d}-{film.scene.id}")[:120]
            path = draft if single else draft / f"{name}.{format}"
            if policies or format in _MOVING:
                write_video(path, film, step)
            else:
                from wmdistill.report.picture import scene_figure

                scene_figure(film.scene, step).savefig(path, dpi=110)
    return len(films)


def _spread(splits: Sequence[Sequence[Scene]], count: int) -> list[Scene]:
    places = [(split, position) for split in splits for position in range(len(split))]
    chosen = np.linspace(0, len(places) - 1, min(count, len(places))).round().astype(int)
    return [split[position] for split, position in (places[index] for index in chosen)]


def _episodes(
    splits: Mapping[str, Sequence[Scene]], policies: Sequence[str], track: int | None, count: int
) -> list[Film]:
    """Without a `track`, the first policy's worst."""
    from wmdistill.evaluation.benchmark import Trial, courses, load_driver, run_trials
    from wmdistill.evaluation.replays import worst_episodes
    from wmdistill.report.reports import episode_films

    names = [Path(policy).name for policy in policies]
    labels = names if len(set(names)) == len(names) else policies
    trials = {n: Trial(load_driver(policy)) for n, policy in zip(labels, policies, strict=True)}
    if track is None:
        own = itertools.chain.from_iterable(map(courses, splits.values()))
        worst = run_trials(own, {"": trials[labels[0]]}, lambda r: worst_episodes(r[""], count))
    else:
        worst = [[next(iter(splits.values()))[0].id, track]]
    return episode_films(splits, worst, trials)
