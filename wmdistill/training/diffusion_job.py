"""The diffusion model's job: cluster the anchors, fit the logs, and score."""

import functools
from typing import Any

from wmdistill import cluster
from wmdistill.evaluation.clips import clips, score_clips
from wmdistill.evaluation.diffusion import diffusion_figures
from wmdistill.models.diffusion.anchors import cluster_anchors
from wmdistill.models.diffusion.controls import LEGS
from wmdistill.models.diffusion.model import initial_params
from wmdistill.scene.agents import Array
from wmdistill.training.corpus import Corpus
from wmdistill.training.diffusion_fitting import DiffusionConfig, DiffusionFitting
from wmdistill.training.experiment import Experiment
from wmdistill.training.loop import Loop, Stage
from wmdistill.training.stages import clip_tuning, exported, key_for, starting_afresh, starting_from

NAME = "diffusion"


def diffusion_stage(config: DiffusionConfig, anchors: Array, seed: int) -> Stage:
    make = starting_afresh(initial_params, config.network, anchors, seed)
    parts = config.network, make, DiffusionFitting(config), config.optimiser, key_for(seed, NAME)
    return Stage(NAME, NAME, *parts, ("anchors",), config.agents * LEGS)


def run(
    config: Experiment, loop: Loop, corpus: Corpus, given: dict[str, Any], seed: int
) -> dict[str, Any]:
    own = config.diffusion
    if start := given.get(NAME):
        stage = diffusion_stage(own, start.anchors, seed)
        stage = stage._replace(make_params=starting_from(start.params))
    else:
        logs = corpus.some_logs(own.anchor_scenes, seed)
        anchors = cluster.at_primary(lambda: cluster_anchors(logs, own.network.modes, seed))
        stage = diffusion_stage(own, anchors, seed)
    tune = functools.partial(clip_tuning, diffusion_figures, config, corpus)
    model = exported(loop.workdir, NAME, seed, *loop.run(stage, tune))
    loop.feed.close()
    return score_clips(diffusion_figures, corpus.scoring(clips), {NAME: model})
