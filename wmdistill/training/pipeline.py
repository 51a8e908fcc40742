"""The main job: fit the world model, train the baselines, distil the student, and score."""

import contextlib
import dataclasses
import functools
import math
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
from jax.sharding import Mesh

from wmdistill import settings, sharding
from wmdistill.data.loading import Data
from wmdistill.errors import InputError
from wmdistill.evaluation.benchmark import Course, Trial, join_results, run_trials
from wmdistill.evaluation.summary import summarise
from wmdistill.models.exports import Model, fingerprint, kind_of, save_export
from wmdistill.models.planner import initial_params
from wmdistill.models.student import Student
from wmdistill.models.world_model import WorldModel
from wmdistill.training.cloning import Cloning
from wmdistill.training.corpus import Corpus
from wmdistill.training.distillation import Distillation
from wmdistill.training.experiment import Experiment, ModelConfig
from wmdistill.training.feed import Feed
from wmdistill.training.loop import Loop, Stage
from wmdistill.training.objective import LogObjective
from wmdistill.training.workdir import Workdir
from wmdistill.training.world_fitting import WorldFitting


def run_experiment(
    config: Experiment,
    directory: Path,
    data: Sequence[Data] = (),
    weights: Sequence[float] | None = None,
    seed: int = 0,
    init_from: Sequence[Model] = (),
    mesh: Mesh | None = None,
) -> dict[str, Any]:
    """Runs what the workdir still lacks, and returns what it writes to metrics.json."""
    settings.check(config)
    given = {kind_of(model): model for model in init_from}
    if len(given) < len(init_from):
        raise InputError("--init_from takes at most one world model and one policy")
    config = _completed(config, given)
    batches = (part.optimiser.batch_size for part in (config.world_model, config.policy))
    mesh = mesh or sharding.mesh_for_batch(math.gcd(*batches))
    corpus = Corpus(config.data, data, weights)
    workdir = Workdir(directory)
    identity = {
        **settings.flatten(config, "config."),
        "seed": seed,
        "data": corpus.identity,
        "init_from": [fingerprint(given[kind]) for kind in sorted(given)],
    }
    workdir.check(identity)
    if finished := workdir.finished():
        return finished
    with contextlib.closing(Feed(corpus.sources, config.data.pool_scenes, seed, mesh)) as feed:
        # Scenes that cannot be trained on or scored are refused before a workdir is tied to them.
        feed.pool(0, 1)
        corpus.require_episodes()
        with workdir.claimed(identity):
            tuning = functools.cache(lambda: corpus.tuning_course(mesh))
            tune = functools.partial(_tune, tuning, config.tuning_repeats)
            loop = Loop(workdir, feed, mesh, tune, config.checkpoints)
            models = dict(_train(config, loop, given, seed))
            feed.close()
            return workdir.write_metrics(_score(models, corpus, mesh))


def _completed(config: Experiment, given: dict[str, Model]) -> Experiment:
    """With the networks of the exports given, and updates rounded up to whole rounds."""

    def complete(part: ModelConfig, kind: str, round: int) -> ModelConfig:
        steps = -(-part.optimiser.steps // round) * round
        network = given[kind].config if kind in given else part.network
        return ModelConfig(network, dataclasses.replace(part.optimiser, steps=steps), part.loss)

    shared_round = math.lcm(LogObjective.updates, config.distillation.rollout_steps)
    return dataclasses.replace(
        config,
        world_model=complete(config.world_model, "world_model", LogObjective.updates),
        policy=complete(config.policy, "policy", shared_round),
    )


def _train(
    config: Experiment, loop: Loop, given: dict[str, Model], seed: int
) -> Iterator[tuple[str, Model]]:
    def key(purpose: str) -> jax.Array:
        return jax.random.fold_in(jax.random.key(seed), zlib.crc32(purpose.encode()))

    def exported(name: str, model: Model, step: int | None) -> tuple[str, Model]:
        if not loop.workdir.export(name).exists():
            save_export(loop.workdir.export(name), model, stage=name, step=step, seed=seed)
        return name, model

    def trained(name: str, start: Model, objective: Any, part: ModelConfig) -> tuple[str, Model]:
        return exported(name, *loop.run(Stage(name, start, objective, part.optimiser, key(name))))

    part = config.world_model
    if "world_model" in given:
        name, teacher = exported("world_model", given["world_model"], None)
    else:
        blank = WorldModel(initial_params(part.network, True, key("first")), part.network)
        fitting = WorldFitting(part.network, part.loss, config.fitting)
        name, teacher = trained("world_model", blank, fitting, part)
    assert isinstance(teacher, WorldModel)
    yield "teacher", teacher

    part = config.policy
    start = given.get("policy") or Student(
        initial_params(part.network, False, key("first")), part.network
    )
    baselines = [("cloned", config.cloning), ("perturbed", config.perturbation)]
    for name, cloning in baselines[: ("none", "cloned", "both").index(config.baselines)]:
        yield trained(name, start, Cloning(part.network, part.loss, cloning), part)
    distillation = Distillation(part.network, part.loss, teacher, teacher, config.distillation)
    yield trained("student", start, distillation, part)


def _tune(tuning: Any, repeats: int, model: Model) -> dict[str, Any] | None:
    """The first drive is the benchmark's. The others start displaced, which lowers the noise."""
    course: Course | None = tuning() if repeats else None
    if course is None:
        return None
    trials = [Trial(model, displaced=repeat > 0, seed=repeat) for repeat in range(repeats)]
    summary = summarise(join_results([course.run(trial) for trial in trials]))
    return {name: summary[name] for name in summary.pop("intervals")}


def _score(models: dict[str, Model], corpus: Corpus, mesh: Mesh) -> dict[str, Any]:
    trials = {"log": Trial("log"), **{name: Trial(model) for name, model in models.items()}}
    results = run_trials(corpus.scoring_pools(), trials, mesh)
    summaries = {name: summarise(result) for name, result in results.items()}
    return {"split": corpus.scored_split, "traffic": "log", **summaries}
