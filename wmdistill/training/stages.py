"""What the jobs share: their keys, their first parameters, their tuning and their exports."""

import functools
import zlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from wmdistill import cluster
from wmdistill.evaluation.clips import ClipFunction, clips, score_clips
from wmdistill.models.exports import Model, save_export
from wmdistill.training.corpus import Corpus
from wmdistill.training.experiment import Experiment
from wmdistill.training.workdir import Workdir


def key_for(seed: int, purpose: str) -> jax.Array:
    return jax.random.fold_in(jax.random.key(seed), zlib.crc32(purpose.encode()))


def starting_afresh(
    initial_params: Callable[..., Any], network: Any, fixed: np.ndarray, seed: int
) -> jax.tree_util.Partial:
    """`fixed` is what the model holds and does not learn: a vocabulary, or anchors."""
    key = jax.random.key_data(key_for(seed, "first"))
    return jax.tree_util.Partial(_maker(initial_params, network), fixed, key)


@functools.cache
def _maker(initial_params: Callable[..., Any], network: Any) -> Callable[..., Any]:
    return lambda fixed, key: initial_params(network, fixed, jax.random.wrap_key_data(key))


def starting_from(params: Any) -> jax.tree_util.Partial:
    return jax.tree_util.Partial(_unchanged, params)


def _unchanged(params: Any) -> Any:
    return params


def clip_tuning(
    figures: ClipFunction, config: Experiment, corpus: Corpus, model: Model
) -> dict[str, Any]:
    if not (config.tuning_repeats and corpus.holds_out):
        return {}
    summary = score_clips(figures, corpus.tuning(clips), {"": model})[""]
    return {name: summary[name] for name in summary["intervals"]}


def exported(workdir: Workdir, name: str, seed: int, model: Model, step: int | None = None) -> Any:
    """The model, once the workdir has its export."""

    def write() -> None:
        if not workdir.has_export(name):
            # In a bucket, a kill can leave part of one.
            workdir.export(name).rmtree(missing_ok=True)
            save_export(workdir.export(name), model, stage=name, step=step, seed=seed)

    cluster.at_primary(write)
    return model
