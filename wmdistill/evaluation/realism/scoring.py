"""Scores one scene in memory, or a whole submission against `Scenario` files."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import loky
import numpy as np

from wmdistill import files
from wmdistill.data.scenario_files import ScenarioFiles
from wmdistill.data.submissions import Entry, Rollouts, read_entries
from wmdistill.errors import InputError
from wmdistill.evaluation.realism.metametric import check_year, score_scenario
from wmdistill.evaluation.realism.scenario import from_message, from_scene
from wmdistill.parallel import ordered_map
from wmdistill.progress import notify, progress_bar
from wmdistill.scene.scene import Scene

_MAX_THREADS = 4  # More gain nothing: part of the work holds the interpreter's lock.


def score_scene(
    scene: Scene,
    rollouts: Rollouts,
    year: int = 2025,
    evaluated: Sequence[int] | np.ndarray | None = None,
) -> dict[str, float]:
    """The official fields and the groups. Scores depend on the number of rollouts; Waymo has 32.

    `evaluated` are track ids: by default, the self-driving car and the tracks to predict.
    """
    return score_scenario(from_scene(scene, evaluated), rollouts, year)


def score(
    scenarios: files.PathLike,
    submission: files.PathLike,
    year: int = 2025,
    output: files.PathLike | None = None,
) -> dict[str, Any]:
    """Each of the submission's `scenes`, and their `mean`."""
    check_year(year)
    if output is not None:
        files.require_writable(output, directory=False)
    entries, scenes = read_entries(files.local(submission)), {}
    devices, threads = itertools.cycle(jax.local_devices()), min(loky.cpu_count(), _MAX_THREADS)

    def score_entry(job: tuple[Entry, Any]) -> tuple[str, dict[str, float]]:
        entry, device = job
        with jax.default_device(device):
            scenario = from_message(logs.read(entry.scene))
            return entry.scene, score_scenario(scenario, entry.rollouts(), year)

    def jobs() -> Iterator[tuple[Entry, Any]]:
        places: dict[str, str] = {}
        for entry in entries:
            if entry.scene not in logs:
                raise InputError(
                    f"{entry.place} has scene {entry.scene}, which is not in {scenarios}"
                )
            if entry.scene in places:
                both = " and ".join(dict.fromkeys([places[entry.scene], entry.place]))
                raise InputError(f"scene {entry.scene} is given twice, in {both}")
            places[entry.scene] = entry.place
            yield entry, next(devices)

    with (
        contextlib.closing(ScenarioFiles(files.local(scenarios))) as logs,
        ThreadPoolExecutor(threads) as executor,
        progress_bar("score", len(logs), "scene", leave=False, delay=2) as bar,
    ):
        for name, figures in ordered_map(executor, score_entry, jobs(), 2 * threads):
            scenes[name] = figures
            bar.update()
    if not scenes:
        raise InputError(f"{submission} holds no rollouts")
    if len(scenes) < len(logs):
        notify(f"The submission has {len(scenes)} of the {len(logs)} scenes in {scenarios}.")
    mean = {field: float(np.mean([own[field] for own in scenes.values()])) for field in figures}
    result = {"year": year, "mean": mean, "scenes": scenes}
    if output is not None:
        files.write_json(output, result)
    return result
