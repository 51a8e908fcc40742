"""`train`, `evaluate` and `simulate` as functions, which also take scenes and models in memory."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from wmdistill import cluster, files, settings, sharding
from wmdistill.data.loading import DataLike, open_data
from wmdistill.data.submissions import Method, write_submission
from wmdistill.errors import InputError
from wmdistill.evaluation import lanes, outputs, sim_agents
from wmdistill.evaluation.benchmark import Trial, courses, run_trials
from wmdistill.evaluation.summary import Result, summarise
from wmdistill.files import PathLike
from wmdistill.models.exports import load_export, load_policy, load_world_model
from wmdistill.models.world_model import WorldModel
from wmdistill.progress import progress_bar
from wmdistill.sim.protocols import Policy, Traffic
from wmdistill.training.experiment import Experiment, load_experiment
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
    config = experiment if isinstance(experiment, Experiment) else load_experiment(str(experiment))
    config = settings.override(config, {name: str(v) for name, v in (overrides or {}).items()})
    opened = [open_data(part) for part in _listed(data)]
    models = [load_export(path) for path in _listed(init_from)]
    return run_experiment(config, workdir, opened, weights, seed, models, profile)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def evaluate(
    policy: PathLike | Policy | WorldModel,
    data: DataLike = None,
    split: str = "validation",
    traffic: PathLike | Traffic | WorldModel = "log",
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
    if displaced and isinstance(driver, str):
        raise InputError(f"--displaced needs a policy that steers, and '{driver}' does not")
    others: Any = traffic
    if isinstance(traffic, str | os.PathLike) and traffic not in ("log", "idm"):
        others = _traffic_export(traffic, "log, idm")
    mode = "world_model" if isinstance(others, WorldModel) else _label(others)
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
    traffic: PathLike | Traffic | WorldModel,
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
    model: Any = traffic
    if isinstance(traffic, str | os.PathLike) and traffic not in sim_agents.NAMED:
        model = _traffic_export(traffic, ", ".join(sim_agents.NAMED))
    size = sum(np.size(leaf) for leaf in jax.tree.leaves(getattr(model, "params", None)))
    about = Method(method, account, tuple(authors), size, closed_loop=_label(model) != "log")
    scenes = open_data(data).split(split)
    futures = sim_agents.simulate_rollouts(scenes, model, seed=seed)
    with progress_bar("simulate", len(scenes), "scene", iterable=futures) as counted:
        write_submission(output, counted, len(scenes), about)
    return len(scenes)


def _traffic_export(path: PathLike, names: str) -> WorldModel:
    if not files.locate(path).exists():
        raise InputError(f"--traffic={path} is not {names} or a world model's export")
    return load_world_model(path)


def _label(value: object) -> str:
    return str(value) if isinstance(value, str | os.PathLike) else type(value).__name__
