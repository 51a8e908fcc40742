"""Checks a run's settings, claims its workdir, opens its data, and hands over to its job."""

import contextlib
import dataclasses
import functools
import math
import re
from collections.abc import Sequence
from typing import Any

from wmdistill import cluster, files, settings, sharding
from wmdistill.data.loading import Data
from wmdistill.errors import InputError
from wmdistill.models.exports import KINDS, Model, fingerprint, kind_of
from wmdistill.training import distillation_job, token_job
from wmdistill.training.corpus import Corpus
from wmdistill.training.experiment import Experiment, ModelConfig
from wmdistill.training.feed import Feed
from wmdistill.training.loop import Loop
from wmdistill.training.objective import LogObjective
from wmdistill.training.workdir import Workdir

_JOBS = {"distillation": distillation_job.run, "tokens": token_job.run}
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
    given = _by_kind(config, init_from)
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
        loop = Loop(workdir, feed, mesh, machine, config.checkpoints, traces)
        scores = _JOBS[config.job](config, loop, corpus, given, seed)
        metrics = {"split": corpus.scored_split, **scores}
        return cluster.at_primary(lambda: workdir.write_metrics(metrics))


def completed(config: Experiment, given: dict[str, Any]) -> Experiment:
    """With the networks of the exports given, updates in whole rounds, and shards of equal size."""

    def complete(part: ModelConfig, kind: str, round: int) -> ModelConfig:
        steps = -(-part.optimiser.steps // round) * round
        network = given[kind].config if kind in given else part.network
        network = dataclasses.replace(network, remat=part.network.remat)
        return ModelConfig(network, dataclasses.replace(part.optimiser, steps=steps), part.loss)

    shared_round = math.lcm(LogObjective.updates, config.distillation.rollout_steps)
    tokens, distillation = config.tokens, config.distillation
    if "tokens" in given:
        tokens = dataclasses.replace(tokens, network=given["tokens"].config)
        distillation = dataclasses.replace(distillation, traffic="tokens")
    return dataclasses.replace(
        config,
        data=dataclasses.replace(
            config.data, shards=math.gcd(config.data.shards, config.common_batch)
        ),
        world_model=complete(config.world_model, "world_model", LogObjective.updates),
        policy=complete(config.policy, "policy", shared_round),
        tokens=tokens,
        distillation=distillation,
    )


def _by_kind(config: Experiment, init_from: Sequence[Model]) -> dict[str, Any]:
    given, traffic = {kind_of(model): model for model in init_from}, config.distillation.traffic
    if len(given) < len(init_from):
        raise InputError("--init_from takes at most one world model, token model and policy")
    if config.job == "tokens" and (others := given.keys() - {"tokens"}):
        raise InputError(f"this experiment trains a token model, not {KINDS[min(others)].title}")
    if config.job == "distillation" and traffic == "tokens" and "tokens" not in given:
        raise InputError("distillation.traffic=tokens needs a token model's export as --init_from")
    if config.job == "distillation" and traffic == "log" and "tokens" in given:
        raise InputError("--init_from gives a token model as traffic, and distillation.traffic=log")
    return given
