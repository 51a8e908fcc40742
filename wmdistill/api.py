"""The commands as functions, which also take scenes and models in memory."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from wmdistill import cluster, files, settings, sharding
from wmdistill.data.loading import DataLike, open_data
from wmdistill.data.submissions import Method, write_submission
from wmdistill.errors import InputError
from wmdistill.evaluation import lanes, outputs, sim_agents, unanchored
from wmdistill.evaluation.benchmark import Trial, courses, run_trials
from wmdistill.evaluation.stress.manifest import PAIRS, manifest_content, mine, read_manifest
from wmdistill.evaluation.stress.summary import pair_table, run_stress, summarise_pairs
from wmdistill.evaluation.summary import Result, summarise
from wmdistill.extras import needs
from wmdistill.files import PathLike
from wmdistill.models.exports import (
    KINDS,
    kind_of,
    load_diffusion,
    load_export,
    load_policy,
    load_traffic,
    load_world_model,
)
from wmdistill.models.traffic import TrafficModel
from wmdistill.models.world_model import WorldModel
from wmdistill.progress import progress_bar
from wmdistill.sim.protocols import Policy, Traffic
from wmdistill.training.experiment import Experiment, load_experiment
from wmdistill.training.hardening import run_hardening
from wmdistill.training.pipeline import run_experiment


def train(
    experiment: PathLike | Experiment,
    workdir: PathLike,
    data: DataLike | Sequence[DataLike] = (),
    weights: Sequence[float] | None = None,
    seed: int = 0,
    init_from: PathLike | Sequence[PathLike] = (),
    overrides: Mapping[str, object] | None = None,
    profile: PathLike | None = None,
) -> dict[str, Any]:
    """Runs or resumes an experiment, and returns the content of its metrics.json.

    `data` is a prepared folder or a mapping from split names to scenes, or a list of those.
    `overrides` maps dotted names, such as "policy.optimiser.steps", to values.
    `profile` is a folder for a profiler trace of each stage.
    """
    config = _configured(experiment, overrides)
    opened = [open_data(part) for part in _listed(data)]
    models = [load_export(path) for path in _listed(init_from)]
    return run_experiment(config, workdir, opened, weights, seed, models, profile)


def harden(
    experiment: PathLike | Experiment,
    workdir: PathLike,
    model: PathLike,
    teacher: PathLike,
    policy: PathLike,
    data: DataLike = None,
    seed: int = 0,
    overrides: Mapping[str, object] | None = None,
) -> dict[str, Any]:
    """Runs or resumes rounds of attack and distillation, and returns its metrics.json."""
    config = _configured(experiment, overrides)
    models = load_diffusion(model), load_world_model(teacher), load_policy(policy)
    return run_hardening(config, workdir, open_data(data), models, seed)


def _configured(
    experiment: PathLike | Experiment, overrides: Mapping[str, object] | None
) -> Experiment:
    config = experiment if isinstance(experiment, Experiment) else load_experiment(str(experiment))
    return settings.override(config, {name: str(v) for name, v in (overrides or {}).items()})


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def evaluate(
    policy: PathLike | Policy | WorldModel,
    data: DataLike = None,
    split: str = "validation",
    traffic: PathLike | Traffic | TrafficModel = "log",
    displaced: bool = False,
    seed: int = 0,
    output: PathLike | None = None,
) -> dict[str, Any]:
    """Runs the driving benchmark, and returns the content of its metrics.json."""
    if output is not None:
        cluster.at_primary(lambda: outputs.require_room(output))
    driver: Any = policy
    if isinstance(policy, str | os.PathLike) and policy not in ("log", "brake"):
        driver = load_export(policy)
    if isinstance(driver, TrafficModel) and not isinstance(driver, WorldModel):
        title = KINDS[kind_of(driver)].title
        raise InputError(f"{title} cannot follow a route, and is no policy: give it as traffic")
    if displaced and isinstance(driver, str):
        raise InputError(f"--displaced needs a policy that steers, and '{driver}' does not")
    others = _traffic(traffic, ("log", "idm"))
    mode = _mode(others)
    conditions = {"policy": _label(policy), "split": split, "traffic": mode, "displaced": displaced}

    def digest(results: dict[str, Result]) -> dict[str, Any]:
        metrics = {**conditions, **summarise(results[""])}
        if output is not None:
            outputs.write_result(output, metrics, results[""])
        return metrics

    own = courses(open_data(data).split(split))
    return run_trials(own, {"": Trial(driver, others, displaced, seed)}, digest)


def evaluate_lanes(policy: PathLike | Policy, output: PathLike | None = None) -> dict[str, Any]:
    """Runs the lane suites, and returns the content of their metrics.json."""
    if output is not None:
        cluster.at_primary(lambda: outputs.require_room(output))
    if isinstance(policy, str) and policy in ("log", "brake"):
        raise InputError(f"the lane suites have no log, so --policy={policy} cannot drive them")
    driver = load_policy(policy) if isinstance(policy, str | os.PathLike) else policy
    drives = lanes.drive_cases(driver, sharding.local_mesh())
    table = lanes.judge(drives)
    metrics = {"policy": _label(policy), "suite": "lanes", **lanes.tally(table)}
    if output is not None and cluster.is_primary():
        outputs.write_outputs(output, metrics, table, {**lanes.names(), **drives._asdict()})
    return metrics


def simulate(
    traffic: PathLike | Traffic | TrafficModel,
    output: PathLike,
    data: DataLike = None,
    split: str = "validation",
    seed: int = 0,
    method: str = "wmdistill",
    account: str = "",
    authors: Sequence[str] = (),
) -> int:
    """Writes a Sim Agents submission, and returns its number of scenes."""
    files.require_writable(output, directory=True)
    files.require_unused(output)
    model = _traffic(traffic, sim_agents.NAMED)
    size = sum(np.size(leaf) for leaf in jax.tree.leaves(getattr(model, "params", None)))
    about = Method(method, account, tuple(authors), size, closed_loop=_label(model) != "log")
    scenes = open_data(data).split(split)
    futures = sim_agents.simulate_rollouts(scenes, model, seed=seed)
    with progress_bar("simulate", len(scenes), "scene", iterable=futures) as counted:
        write_submission(output, counted, len(scenes), about)
    return len(scenes)


def stress(
    traffic: PathLike | Traffic | TrafficModel = "idm",
    policy: PathLike | Policy | None = None,
    data: DataLike = None,
    split: str = "validation",
    manifest: PathLike | None = None,
    pairs: int = PAIRS,
    rollouts: int = 4,
    seed: int = 0,
    output: PathLike | None = None,
    videos: int = 1,
) -> dict[str, Any]:
    """Runs the counterfactual tests, and returns the content of their metrics.json.

    The responder is driven by `policy`, or without one by the traffic. `pairs` and `videos` are
    counts for each intervention; a `manifest` takes the place of mining.
    """
    if min(pairs, rollouts) < 1:
        raise InputError("a stress test needs at least one pair and one rollout")
    if output is not None:
        files.require_writable(output, directory=True)
        files.require_unused(output)
    if draws := output is not None and videos > 0:
        with needs("render", "drawing (which --videos=0 leaves out)"):
            from wmdistill.report.stress import draw_stress
    others = _traffic(traffic, unanchored.NAMED)
    driver = load_policy(policy) if isinstance(policy, str | os.PathLike) else policy
    scenes = open_data(data).split(split)
    chosen = mine(scenes, pairs, seed) if manifest is None else read_manifest(manifest, scenes)
    measured, filmed = run_stress(scenes, chosen, others, driver, rollouts, seed, videos * draws)
    metrics: dict[str, Any] = {
        "traffic": _mode(others),
        "policy": None if policy is None else _label(policy),
        "split": split,
        "seed": seed,
        "rollouts": rollouts,
        "pairs": len(chosen),
        "interventions": summarise_pairs(measured),
    }
    if output is not None:
        with files.staged(output) as draft:
            draft.mkdir()
            files.write_json(draft / "manifest.json", manifest_content(chosen))
            files.write_json(draft / "metrics.json", metrics)
            outputs.write_table(draft / "pairs.csv", pair_table(measured))
            if draws:
                draw_stress(draft, metrics["interventions"], filmed)
    return metrics


def _traffic(given: Any, names: Sequence[str]) -> Any:
    if not isinstance(given, str | os.PathLike) or given in names:
        return given
    if not files.locate(given).exists():
        raise InputError(f"--traffic={given} is not {', '.join(names)} or a world model's export")
    return load_traffic(given)


def _mode(traffic: Any) -> str:
    return kind_of(traffic) if isinstance(traffic, TrafficModel) else _label(traffic)


def _label(value: object) -> str:
    return str(value) if isinstance(value, str | os.PathLike) else type(value).__name__
