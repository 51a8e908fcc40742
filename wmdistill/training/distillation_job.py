"""The main job: fit the world model, train the baselines, distil the student, and score."""

import functools
from typing import Any

from wmdistill.evaluation.benchmark import Trial, courses, join_results, run_trials, summarise_each
from wmdistill.evaluation.replays import worst_episodes
from wmdistill.evaluation.summary import Result, summarise
from wmdistill.models.exports import Model
from wmdistill.models.planner import params_maker
from wmdistill.models.traffic import TrafficModel
from wmdistill.sim.protocols import Teacher
from wmdistill.training.cloning import Cloning
from wmdistill.training.corpus import Corpus
from wmdistill.training.distillation import Distillation
from wmdistill.training.experiment import Experiment, ModelConfig
from wmdistill.training.loop import Loop, Stage
from wmdistill.training.stages import exported, key_for, starting_from
from wmdistill.training.world_fitting import WorldFitting


def _stage(
    name: str, part: ModelConfig, objective: Any, seed: int, start: Model | None = None
) -> Stage:
    kind = "world_model" if name == "world_model" else "policy"
    make_params = params_maker(part.network, kind == "world_model", key_for(seed, "first"))
    if start:
        make_params = starting_from(start.params)
    key = key_for(seed, name)
    return Stage(name, kind, part.network, make_params, objective, part.optimiser, key)


def world_stage(config: Experiment, seed: int) -> Stage:
    part = config.world_model
    return _stage("world_model", part, WorldFitting(part.network, part.loss, config.fitting), seed)


def policy_stages(
    config: Experiment,
    teacher: Teacher,
    traffic: TrafficModel,
    seed: int,
    start: Model | None = None,
) -> list[Stage]:
    part, count = config.policy, ("none", "cloned", "both").index(config.baselines)
    baselines = [("cloned", config.cloning), ("perturbed", config.perturbation)][:count]
    objectives: dict[str, Any] = {n: Cloning(part.network, part.loss, c) for n, c in baselines}
    objectives["student"] = Distillation(
        part.network, part.loss, teacher, traffic, config.distillation
    )
    return [_stage(name, part, objective, seed, start) for name, objective in objectives.items()]


def run(
    config: Experiment, loop: Loop, corpus: Corpus, given: dict[str, Any], seed: int
) -> dict[str, Any]:
    def trained(stage: Stage) -> Any:
        tune = functools.partial(_tune, corpus, config.tuning_repeats)
        return exported(loop.workdir, stage.name, seed, *loop.run(stage, tune))

    teacher: Any
    world: Any
    world, teacher = given.get("world_model"), given.get("teacher")
    if world is not None:
        exported(loop.workdir, "world_model", seed, world)
    elif teacher is None or config.distillation.traffic == "world_model":
        world = trained(world_stage(config, seed))
    teacher = world if teacher is None else teacher
    trials = {"log": Trial("log"), "teacher": Trial(teacher)}
    traffic = given.get(config.distillation.traffic, world)
    for stage in policy_stages(config, teacher, traffic, seed, given.get("policy")):
        trials[stage.name] = Trial(trained(stage))
    loop.feed.close()

    def digest(results: dict[str, Result]) -> dict[str, Any]:
        worst = worst_episodes(results["student"], config.shown_episodes)
        return {"traffic": "log", **summarise_each(results), "worst_episodes": worst}

    return run_trials(corpus.scoring(courses), trials, digest)


def _tune(corpus: Corpus, repeats: int, model: Any) -> dict[str, Any]:
    """The first drive is the benchmark's. The others start displaced, which lowers the noise."""
    if not (repeats and corpus.can_tune):
        return {}
    trials = {repeat: Trial(model, displaced=repeat > 0, seed=repeat) for repeat in range(repeats)}
    summary = run_trials(
        corpus.tuning(courses),
        trials,
        lambda results: summarise(join_results([*results.values()])),
    )
    return {name: summary[name] for name in summary["intervals"]}
