"""The main job: fit the world model, train the baselines, distil the student, and score."""

import contextlib
import dataclasses
import functools
import math
import re
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from wmdistill import cluster, files, settings, sharding
from wmdistill.data.loading import Data
from wmdistill.errors import InputError
from wmdistill.evaluation.benchmark import Trial, join_results, run_trials, summarise_each
from wmdistill.evaluation.summary import summarise
from wmdistill.models.exports import Model, fingerprint, kind_of, save_export
from wmdistill.models.planner import params_maker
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

_FREE_TO_CHANGE = re.compile(r"^config\.machine\.|\.remat$")


def run_experiment(
    config: Experiment,
    directory: files.PathLike,
    data: Sequence[Data] = (),
    weights: Sequence[float] | None = None,
    seed: int = 0,
    init_from: Sequence[Model] = (),
    profile: files.PathLike | None = None,
) -> dict[str, Any]:
    """Runs what the workdir still lacks, and returns what it writes to metrics.json."""
    settings.check(config)
    given = {kind_of(model): model for model in init_from}
    if len(given) < len(init_from):
        raise InputError("--init_from takes at most one world model and one policy")
    config = completed(config, given)
    machine, workdir = config.machine, Workdir(files.locate(directory))
    mesh = sharding.training_mesh(config.common_batch, machine)
    traces = str(files.local(profile)) if profile else None
    corpus = Corpus(config.data, data, weights, machine.index_workers)
    flat = settings.flatten(config, "config.")
    identity = {
        **{name: value for name, value in flat.items() if not _FREE_TO_CHANGE.search(name)},
        "seed": seed,
        "data": corpus.identity,
        "init_from": [fingerprint(given[kind]) for kind in sorted(given)],
    }
    for other in cluster.gather(identity):
        if changes := settings.differences(identity, other):
            raise InputError(f"the processes were not given the same run: {'; '.join(changes)}")
    cluster.at_primary(lambda: workdir.check(identity))
    if finished := cluster.at_primary(workdir.finished):
        return finished
    with contextlib.ExitStack() as stack:
        claim = functools.cache(
            lambda: cluster.at_primary(lambda: stack.enter_context(workdir.claimed(identity)))
        )
        if cluster.at_primary(workdir.is_started):
            claim()
        feed = Feed(corpus.sources, config.data, seed, mesh, machine.index_workers)
        stack.callback(feed.close)
        # Scenes that cannot be trained on or scored are refused before a workdir is tied to them.
        feed.first()
        corpus.require_episodes()
        claim()
        tune = functools.partial(_tune, corpus, config.tuning_repeats)
        loop = Loop(workdir, feed, mesh, machine, tune, config.checkpoints, traces)
        trials = {"log": Trial("log")} | {n: Trial(m) for n, m in _train(config, loop, given, seed)}
        feed.close()
        summaries = run_trials(corpus.scoring_courses(), trials, summarise_each)
        metrics = {"split": corpus.scored_split, "traffic": "log", **summaries}
        return cluster.at_primary(lambda: workdir.write_metrics(metrics))


def completed(config: Experiment, given: dict[str, Model]) -> Experiment:
    """With the networks of the exports given, updates in whole rounds, and shards of equal size."""

    def complete(part: ModelConfig, kind: str, round: int) -> ModelConfig:
        steps = -(-part.optimiser.steps // round) * round
        network = given[kind].config if kind in given else part.network
        network = dataclasses.replace(network, remat=part.network.remat)
        return ModelConfig(network, dataclasses.replace(part.optimiser, steps=steps), part.loss)

    shared_round = math.lcm(LogObjective.updates, config.distillation.rollout_steps)
    return dataclasses.replace(
        config,
        data=dataclasses.replace(
            config.data, shards=math.gcd(config.data.shards, config.common_batch)
        ),
        world_model=complete(config.world_model, "world_model", LogObjective.updates),
        policy=complete(config.policy, "policy", shared_round),
    )


def _key(seed: int, purpose: str) -> jax.Array:
    return jax.random.fold_in(jax.random.key(seed), zlib.crc32(purpose.encode()))


def _stage(
    name: str, part: ModelConfig, objective: Any, seed: int, start: Model | None = None
) -> Stage:
    kind = "world_model" if name == "world_model" else "policy"
    make_params = params_maker(part.network, kind == "world_model", _key(seed, "first"))
    if start:
        make_params = jax.tree_util.Partial(_unchanged, start.params)
    key = np.asarray(jax.random.key_data(_key(seed, name)))
    return Stage(name, kind, part.network, make_params, objective, part.optimiser, key)


def _unchanged(params: Any) -> Any:
    return params


def world_stage(config: Experiment, seed: int) -> Stage:
    part = config.world_model
    return _stage("world_model", part, WorldFitting(part.network, part.loss, config.fitting), seed)


def policy_stages(
    config: Experiment, teacher: WorldModel, seed: int, start: Model | None = None
) -> list[Stage]:
    part, count = config.policy, ("none", "cloned", "both").index(config.baselines)
    baselines = [("cloned", config.cloning), ("perturbed", config.perturbation)][:count]
    objectives: dict[str, Any] = {n: Cloning(part.network, part.loss, c) for n, c in baselines}
    objectives["student"] = Distillation(
        part.network, part.loss, teacher, teacher, config.distillation
    )
    return [_stage(name, part, objective, seed, start) for name, objective in objectives.items()]


def _train(
    config: Experiment, loop: Loop, given: dict[str, Model], seed: int
) -> Iterator[tuple[str, Model]]:
    def exported(name: str, model: Model, step: int | None) -> Model:
        def write() -> None:
            if not loop.workdir.has_export(name):
                # In a bucket, a kill can leave part of one.
                loop.workdir.export(name).rmtree(missing_ok=True)
                save_export(loop.workdir.export(name), model, stage=name, step=step, seed=seed)

        cluster.at_primary(write)
        return model

    if "world_model" in given:
        teacher = exported("world_model", given["world_model"], None)
    else:
        teacher = exported("world_model", *loop.run(world_stage(config, seed)))
    assert isinstance(teacher, WorldModel)
    yield "teacher", teacher
    for stage in policy_stages(config, teacher, seed, given.get("policy")):
        yield stage.name, exported(stage.name, *loop.run(stage))


def _tune(corpus: Corpus, repeats: int, model: Model) -> dict[str, Any]:
    """The first drive is the benchmark's. The others start displaced, which lowers the noise."""
    if not (repeats and corpus.can_tune):
        return {}
    trials = {repeat: Trial(model, displaced=repeat > 0, seed=repeat) for repeat in range(repeats)}
    summary = run_trials(
        corpus.tuning_courses, trials, lambda results: summarise(join_results([*results.values()]))
    )
    return {name: summary[name] for name in summary["intervals"]}
