"""`train` and `evaluate` as functions, which also take scenes and policies in memory."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from wmdistill import settings, sharding
from wmdistill.data.loading import DataLike, indexed_pools, open_data
from wmdistill.errors import InputError
from wmdistill.evaluation import lanes, outputs
from wmdistill.evaluation.benchmark import Trial, run_trials
from wmdistill.evaluation.summary import summarise
from wmdistill.models.exports import load_export, load_policy, load_world_model
from wmdistill.models.world_model import WorldModel
from wmdistill.sim.protocols import Policy, Traffic
from wmdistill.training.experiment import Experiment, load_experiment
from wmdistill.training.pipeline import run_experiment

PathLike = str | os.PathLike[str]


def train(
    experiment: PathLike | Experiment,
    workdir: PathLike,
    data: DataLike | Sequence[DataLike] = (),
    weights: Sequence[float] | None = None,
    seed: int = 0,
    init_from: PathLike | Sequence[PathLike] = (),
    overrides: Mapping[str, object] | None = None,
) -> dict[str, Any]:
    """Runs or resumes an experiment, and returns the content of its metrics.json.

    `data` is a prepared folder or a mapping from split names to scenes, or a list of those.
    `overrides` maps dotted names, such as "policy.optimiser.steps", to values.
    """
    config = experiment if isinstance(experiment, Experiment) else load_experiment(str(experiment))
    config = settings.override(config, {name: str(v) for name, v in (overrides or {}).items()})
    opened = [open_data(part) for part in _listed(data)]
    models = [load_export(path) for path in _listed(init_from)]
    return run_experiment(config, Path(workdir), opened, weights, seed, models)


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
        outputs.require_room(Path(output))
    driver: Any = policy
    if isinstance(policy, str | os.PathLike) and policy not in ("log", "brake"):
        driver = load_export(policy)
    if displaced and isinstance(driver, str):
        raise InputError(f"--displaced needs a policy that steers, and '{driver}' does not")
    others: Any = traffic
    if isinstance(traffic, str | os.PathLike) and traffic not in ("log", "idm"):
        if not Path(traffic).exists():
            raise InputError(f"--traffic={traffic} is not log, idm or a world model's export")
        others = load_world_model(traffic)
    pools = indexed_pools(open_data(data).split(split))
    trials = {"": Trial(driver, others, displaced, seed)}
    result = run_trials(pools, trials, sharding.make_mesh())[""]
    mode = "world_model" if isinstance(others, WorldModel) else _label(others)
    conditions = {"policy": _label(policy), "split": split, "traffic": mode, "displaced": displaced}
    metrics = {**conditions, **summarise(result)}
    if output is not None:
        outputs.write_result(Path(output), metrics, result)
    return metrics


def evaluate_lanes(policy: PathLike | Policy, output: PathLike | None = None) -> dict[str, Any]:
    """Runs the lane suites, and returns the content of their metrics.json."""
    if output is not None:
        outputs.require_room(Path(output))
    if isinstance(policy, str) and policy in ("log", "brake"):
        raise InputError(f"the lane suites have no log, so --policy={policy} cannot drive them")
    driver = load_policy(policy) if isinstance(policy, str | os.PathLike) else policy
    drives = lanes.drive_cases(driver, sharding.make_mesh())
    table = lanes.judge(drives)
    metrics = {"policy": _label(policy), "suite": "lanes", **lanes.tally(table)}
    if output is not None:
        outputs.write_outputs(Path(output), metrics, table, {**lanes.names(), **drives._asdict()})
    return metrics


def _label(value: object) -> str:
    return str(value) if isinstance(value, str | os.PathLike) else type(value).__name__
