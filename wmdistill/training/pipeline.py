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
from wmdistill.sim.protocols import Teacher
from wmdistill.training import diffusion_job, distillation_job, token_job
from wmdistill.training.corpus import Corpus
from wmdistill.training.experiment import Experiment, ModelConfig
from wmdistill.training.feed import Feed
from wmdistill.training.loop import Loop
from wmdistill.training.objective import LogObjective
from wmdistill.training.workdir import Workdir

_JOBS = {
    "distillation": distillation_job.run,
    "tokens": token_job.run,
    "diffusion": diffusion_job.run,
}
_TRAFFIC_KINDS: Any = ("tokens", "diffusion")  # Of exports that a distillation takes as traffic.
_FREE_TO_CHANGE = re.compile(r"^config\.machine\.|\.remat$")


def run_experiment(
    config: Experiment,
    directory: files.PathLike,
    data: Sequence[Data] = (),
    weights: Sequence[float] | None = None,
    seed: int = 0,
    init_from: Sequence[Model] = (),
    profile: files.PathLike | None = None,
    teacher: Teacher | None = None,
) -> dict[str, Any]:
    """Runs what the workdir still lacks, and returns what it writes to metrics.json."""
    settings.check(config)
    given = _by_kind(config, init_from)
    if teacher is not None:
        if config.job != "distillation" or not isinstance(teacher, Teacher):
            raise InputError("a teacher is for a distillation, and has plan(observation, anchor)")
        given["teacher"] = teacher
    config = completed(config, given)
    machine, workdir = config.machine, Workdir(files.locate(directory))
    mesh = sharding.training_mesh(config.common_batch, machine)
    traces = str(files.local(profile)) if profile else None
    corpus = Corpus(config.data, data, weights, machine.index_workers)
    identity = {
        **fixed_settings(config),
        "seed": seed,
        "data": corpus.identity,
        "init_from": [fingerprint(given[kind]) for kind in sorted(given)],
    }
    identity["classes"] = [type(own).__name__ for own in (config.policy.network, teacher)]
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


def fixed_settings(config: Experiment) -> dict[str, Any]:
    """Those that a workdir is tied to."""
    flat = settings.flatten(config, "config.")
    return {name: value for name, value in flat.items() if not _FREE_TO_CHANGE.search(name)}


def completed(config: Experiment, given: dict[str, Any]) -> Experiment:
    """With the networks of the exports given, updates in whole rounds, and shards of equal size."""

    def complete(part: ModelConfig, kind: str, round: int) -> ModelConfig:
        steps = -(-part.optimiser.steps // round) * round
        network = given[kind].config if kind in given else part.network
        network = dataclasses.replace(network, remat=part.network.remat)
        return ModelConfig(network, dataclasses.replace(part.optimiser, steps=steps), part.loss)

    shared_round = math.lcm(LogObjective.updates, config.distillation.rollout_steps)
    changed: dict[str, Any] = {}
    for kind in given.keys() & _TRAFFIC_KINDS:
        changed[kind] = dataclasses.replace(getattr(config, kind), network=given[kind].config)
        changed["distillation"] = dataclasses.replace(config.distillation, traffic=kind)
    return dataclasses.replace(
        config,
        data=dataclasses.replace(
            config.data, shards=math.gcd(config.data.shards, config.common_batch)
        ),
        world_model=complete(config.world_model, "world_model", LogObjective.updates),
        policy=complete(config.policy, "policy", shared_round),
        **changed,
    )


def _by_kind(config: Experiment, init_from: Sequence[Model]) -> dict[str, Any]:
    given, traffic = {kind_of(model): model for model in init_from}, config.distillation.traffic
    offered = sorted(given.keys() & _TRAFFIC_KINDS)
    if len(given) < len(init_from) or len(offered) > 1:
        raise InputError(
            "--init_from takes at most one world model, policy, and token or diffusion model"
        )
    if config.job != "distillation":
        if others := given.keys() - {config.job}:
            titles = KINDS[config.job].title, KINDS[min(others)].title
            raise InputError("this experiment trains {}, not {}".format(*titles))
    elif traffic in _TRAFFIC_KINDS and traffic not in given:
        title = KINDS[traffic].title
        raise InputError(f"distillation.traffic={traffic} needs {title}'s export as --init_from")
    elif traffic == "log" and offered:
        title = KINDS[offered[0]].title
        raise InputError(f"--init_from gives {title} as traffic, and distillation.traffic=log")
    return given
