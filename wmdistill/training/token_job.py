"""The token model's job: build a vocabulary, clone the logs, fine-tune, and score."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from wmdistill import cluster
from wmdistill.evaluation.clips import clips, score_clips
from wmdistill.evaluation.tokens import token_figures
from wmdistill.models.tokens.model import TokenModel, initial_params
from wmdistill.models.tokens.vocabulary import build_vocabulary
from wmdistill.scene.agents import Array
from wmdistill.training.corpus import Corpus
from wmdistill.training.experiment import Experiment, TokensConfig
from wmdistill.training.loop import Loop, Stage
from wmdistill.training.objective import TRAINING_ONLY
from wmdistill.training.pair import initial_branch
from wmdistill.training.stages import clip_tuning, exported, key_for, starting_afresh, starting_from
from wmdistill.training.token_fitting import TokenFitting

CLONED, TUNED = "tokens_cloned", "tokens"
_NEVER_TRAINED = ("vocabulary", "encoder")  # The latter is PAIR's.
_NOT_FINE_TUNED = ("road_net", "embedding")


@functools.cache
def _branching(width: int) -> Callable[[Any, Array], Any]:
    return lambda make, key: (
        make() | {TRAINING_ONLY: initial_branch(width, jax.random.wrap_key_data(key))}
    )


def _stage(config: TokensConfig, name: str, make: jax.tree_util.Partial, seed: int) -> Stage:
    part = config.cloning if name == CLONED else config.fine_tuning
    if part.pair.weight:
        key = jax.random.key_data(key_for(seed, "pair"))
        make = jax.tree_util.Partial(_branching(config.network.width), make, key)
    objective = TokenFitting(config.network, part)
    frozen = _NEVER_TRAINED + (_NOT_FINE_TUNED if name == TUNED else ())
    parts = config.network, make, objective, part.optimiser, key_for(seed, name)
    return Stage(name, "tokens", *parts, frozen, part.clip.agents * part.clip.tokens)


def cloning_stage(config: TokensConfig, vocabulary: Array, seed: int) -> Stage:
    make = starting_afresh(initial_params, config.network, vocabulary, seed)
    return _stage(config, CLONED, make, seed)


def fine_tuning_stage(config: TokensConfig, cloned: TokenModel, seed: int) -> Stage:
    return _stage(config, TUNED, starting_from(cloned.params), seed)


def _vocabulary(config: TokensConfig, corpus: Corpus, seed: int) -> np.ndarray:
    logs = corpus.some_logs(config.vocabulary_scenes, seed)
    return build_vocabulary(logs, config.network.tokens, config.disk_radius, seed)


def run(
    config: Experiment, loop: Loop, corpus: Corpus, given: dict[str, Any], seed: int
) -> dict[str, Any]:
    tune = functools.partial(clip_tuning, token_figures, config, corpus)

    def trained(stage: Stage) -> Any:
        return exported(loop.workdir, stage.name, seed, *loop.run(stage, tune))

    if "tokens" in given:
        cloned = exported(loop.workdir, CLONED, seed, given["tokens"])
    else:
        vocabulary = cluster.at_primary(lambda: _vocabulary(config.tokens, corpus, seed))
        cloned = trained(cloning_stage(config.tokens, vocabulary, seed))
    tuned = trained(fine_tuning_stage(config.tokens, cloned, seed))
    loop.feed.close()
    return score_clips(token_figures, corpus.scoring(clips), {CLONED: cloned, TUNED: tuned})
