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
from wmdistill.evaluation.benchmark import Trial, courses, load_driver, run_trials, summarise_each
from wmdistill.evaluation.replays import SHOWN, worst_episodes
from wmdistill.evaluation.stress.manifest import PAIRS, manifest_content, mine, read_manifest
from wmdistill.evaluation.stress.summary import pair_table, run_stress, summarise_pairs
from wmdistill.evaluation.summary import Result
from wmdistill.extras import needs
from wmdistill.files import PathLike
from wmdistill.models.exports import (
    kind_of,
    load_diffusion,
    load_export,
    load_policy,
    load_traffic,
    load_world_model,
)
from wmdistill.models.traffic import TrafficModel
from wmdistill.progress import progress_bar
from wmdistill.report import page
from wmdistill.report.films import stress_film
from wmdistill.report.reports import (
    episode_films,
    report_evaluation,
    report_stress,
    report_training,
)
from wmdistill.sim.protocols import Policy, Teacher, Traffic
from wmdistill.training.corpus import Corpus
from wmdistill.training.experiment import Experiment, load_experiment
from wmdistill.training.hardening import run_hardening
from wmdistill.training.pipeline import run_experiment
from wmdistill.training.workdir import Workdir


def train(
    experiment: PathLike | Experiment,
    workdir: PathLike,
    data: DataLike | Sequence[DataLike] = (),
    weights: Sequence[float] | None = None,
    seed: int = 0,
    init_from: PathLike | Sequence[PathLike] = (),
    overrides: Mapping[str, object] | None = None,
    profile: PathLike | None = None,
    teacher: Teacher | None = None,
) -> dict[str, Any]:
    """Runs or resumes an experiment, and returns the content of its metrics.json.

    `data` is a prepared folder or a mapping from split names to scenes, or a list of those.
    `overrides` maps dotted names, such as "policy.optimiser.steps", to values.
    `profile` is a folder for a profiler trace of each stage.
    `teacher` labels the student's states in place of the world model.
    """
    config = _configured(experiment, overrides)
    opened = [open_data(part) for part in _listed(data)]
    models = [load_export(path) for path in _listed(init_from)]
    metrics = run_experiment(config, workdir, opened, weights, seed, models, profile, teacher)

    def report() -> None:
        if not (files.locate(workdir) / page.NAME).exists():
            scenes = Corpus(config.data, opened, weights).scored_scenes(metrics["split"])
            report_training(Workdir(files.locate(workdir)), metrics, scenes, teacher)

    cluster.at_primary(report)
    return metrics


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
    policy: PathLike | Policy | Teacher,
    data: DataLike = None,
    split: str = "validation",
    traffic: PathLike | Traffic | TrafficModel = "log",
    displaced: bool = False,
    seed: int = 0,
    output: PathLike | None = None,
    baseline: PathLike | Policy | None = None,
    teacher: PathLike | Teacher | None = None,
    shown: int = SHOWN,
) -> dict[str, Any]:
    """Runs the driving benchmark, and returns the content of its metrics.json.

    A `baseline` drives the same episodes. The report in `output` has the `shown` worst, with the
    plans of a `teacher`.
    """
    if output is not None:
        cluster.at_primary(lambda: outputs.require_room(output))
    given = {"baseline": baseline, "policy": policy}
    drivers = {name: load_driver(own) for name, own in given.items() if own is not None}
    if displaced and (named := [own for own in drivers.values() if isinstance(own, str)]):
        raise InputError(f"--displaced needs a policy that steers, and '{named[0]}' does not")
    planner = load_world_model(teacher) if isinstance(teacher, str | os.PathLike) else teacher
    others, scenes = _traffic(traffic, ("log", "idm")), open_data(data).split(split)
    trials = {name: Trial(driver, others, displaced, seed) for name, driver in drivers.items()}
    mode = _mode(others)
    conditions = {"policy": _label(policy), "split": split, "traffic": mode, "displaced": displaced}

    def digest(results: dict[str, Result]) -> dict[str, Any]:
        summaries = summarise_each(results)
        metrics = {**conditions, **summaries["policy"]}
        if baseline is not None:
            metrics["baseline"] = {"policy": _label(baseline), **summaries["baseline"]}
        if output is not None:
            outputs.write_result(output, metrics, results["policy"])
            worst = worst_episodes(results["policy"], shown)
            films = episode_films({split: scenes}, worst, trials, planner)
            report_evaluation(output, summaries, results, conditions, films)
        return metrics

    return run_trials(courses(scenes, for_idm=mode == "idm"), trials, digest)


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
    videos: int = 0,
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
        with needs("render", "a video"):
            from wmdistill.report.video import write_video
    others = _traffic(traffic, unanchored.NAMED)
    driver = load_policy(policy) if isinstance(policy, str | os.PathLike) else policy
    scenes = open_data(data).split(split)
    chosen = mine(scenes, pairs, seed) if manifest is None else read_manifest(manifest, scenes)
    measured, filmed = run_stress(scenes, chosen, others, driver, rollouts, seed, max(videos, 1))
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
            films = [stress_film(trial) for trial in filmed]
            report_stress(draft, metrics, films)
            for number, trial in enumerate(filmed if draws else ()):
                write_video(draft / f"{trial.pair.intervention}-{number}.gif", films[number])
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
