"""What the jobs share: their keys, their first parameters, their tuning and their exports."""

import zlib
from typing import Any

import jax

from wmdistill import cluster
from wmdistill.evaluation.clips import ClipFunction, clips, score_clips
from wmdistill.models.exports import Model, save_export
from wmdistill.training.corpus import Corpus
from wmdistill.training.experiment import Experiment
from wmdistill.training.workdir import Workdir


def key_for(seed: int, purpose: str) -> jax.Array:
    return jax.random.fold_in(jax.random.key(seed), zlib.crc32(purpose.encode()))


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
