"""`generate` and `attack`: from a data set to a data set. A scene stays in its source's split."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from wmdistill import files
from wmdistill.data.loading import DataLike, open_data, scenes_named
from wmdistill.data.writing import write_scenes
from wmdistill.evaluation.clips import AGENTS
from wmdistill.evaluation.intervals import ratios
from wmdistill.files import PathLike
from wmdistill.generation.adversarial import attack_scenes, write_attacks
from wmdistill.generation.cost_file import read_costs
from wmdistill.generation.guidance import GuidanceConfig
from wmdistill.generation.scenes import CostLike, checked, generate_scenes
from wmdistill.models.diffusion.model import DiffusionModel
from wmdistill.models.exports import load_diffusion, load_policy
from wmdistill.progress import progress_bar
from wmdistill.scene.scene import Scene
from wmdistill.sim.protocols import Policy


def generate(
    model: PathLike | DiffusionModel,
    output: PathLike,
    costs: PathLike | Sequence[CostLike] = (),
    data: DataLike = None,
    split: str | None = None,
    scenes: Sequence[str] = (),
    samples: int = 1,
    agents: int = AGENTS,
    guidance: GuidanceConfig | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Writes new futures of the `scenes` with those ids, or of all. Returns their figures."""
    from_file = GuidanceConfig()
    if isinstance(costs, str | os.PathLike):
        costs, from_file = read_costs(costs)
    loaded = model if isinstance(model, DiffusionModel) else load_diffusion(model)
    own, opened = checked(costs, loaded), open_data(data)
    splits = scenes_named(opened.chosen(split), scenes) if scenes else opened.chosen(split)
    if ids := [cost.scene for cost in own if cost.scene is not None]:
        scenes_named(opened.splits, ids)
    sources, counts, misses = [], [], list[float]()

    def made() -> Iterator[tuple[str, Scene]]:
        total, options = samples * sum(map(len, splits.values())), (guidance or from_file, seed)
        with progress_bar("generate", total, "scene", delay=1) as bar:
            for name, logged in splits.items():
                for one in generate_scenes(loaded, logged, own, samples, agents, *options):
                    sources.append(one.scene.source)
                    counts.append(one.incidents)
                    misses.extend(one.goal_misses)
                    bar.update()
                    yield name, one.scene

    written = write_scenes(files.local(output), made())
    terms: Any = {name: np.array([own[name] for own in counts]).T for name in counts[0]}
    miss = float(np.median(misses)) if misses else None
    return {"scenes": written, "median_goal_miss": miss, **ratios(sources, terms)}


def attack(
    model: PathLike | DiffusionModel,
    policy: PathLike | Policy,
    data: DataLike = None,
    split: str = "validation",
    output: PathLike | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Attacks each episode of a split, and returns the rates. `output` gets the hard scenes."""
    loaded = model if isinstance(model, DiffusionModel) else load_diffusion(model)
    driver = load_policy(policy) if isinstance(policy, str | os.PathLike) else policy
    attacks = attack_scenes(loaded, driver, open_data(data).split(split), seed=seed)
    return write_attacks(attacks, split, None if output is None else files.local(output))
