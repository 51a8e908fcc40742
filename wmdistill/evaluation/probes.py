"""What a token model's frozen hidden states know of the next 3 s of the log.

A linear probe is fitted on some scenes, and judged on others by its area under the ROC curve.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.stats import rankdata

from wmdistill.evaluation.clips import Clips
from wmdistill.evaluation.tokens import scored_clip
from wmdistill.models.tokens.model import TokenModel
from wmdistill.models.tokens.sequences import Clip, logged_sequence
from wmdistill.scene import geometry
from wmdistill.scene.agents import Agents, Array
from wmdistill.scene.pool import Pool
from wmdistill.scene.scene import AgentKind

EVENTS = ("overlap", "off_road", "close_approach")
_AHEAD = 6  # tokens
_CLOSE = 1.0  # m
_RIDGE = 0.1


def _events(clip: Clip, states: Agents) -> Array:
    """[T, N, events]"""
    own, edges = states.take((..., None)), clip.street.layers[1]

    def least_gap(others: Any, heights: Array, counted: Array) -> Array:
        counted &= jnp.abs(heights - own.z) <= geometry.LEVEL_HEIGHT
        return jnp.where(counted, geometry.box_separation(own, others), jnp.inf).min(axis=-1)

    others = states.take((slice(None), None))
    gap = least_gap(others, others.z, others.valid & ~jnp.eye(states.x.shape[1], dtype=bool))
    clearance = least_gap(edges.as_boxes(own), edges.z, edges.valid)
    off_road = (clearance < 0) & (states.kind == AgentKind.VEHICLE)
    return jnp.stack([gap < 0, off_road, gap < _CLOSE], axis=-1)


def _cases(model: TokenModel, pool: Pool, scene: Array, key: Array) -> tuple[Array, Array, Array]:
    """Hidden states, events to come, and which count: of moving agents not yet in that event."""
    clip = scored_clip(pool, scene)
    sequence = logged_sequence(model.vocabulary, clip)
    hidden = model.whole(clip.street, sequence.frames, clip.signals)[1][1:]
    states = jax.tree.map(
        lambda old, new: jnp.concatenate([old[-1:], new]), clip.history, clip.future
    )
    events, count = _events(clip, states), len(states.x) - _AHEAD
    later = np.arange(count) + np.arange(1, _AHEAD + 1)[:, None]
    moving = states.valid[later].all(axis=0) & (jnp.abs(states.speed[:count]) > 0.5)
    return hidden[:count], events[later].any(axis=0), moving[..., None] & ~events[:count]


def probe(
    model: TokenModel, fitted_on: Sequence[Clips], judged_on: Sequence[Clips]
) -> dict[str, Any]:
    """For each event its `auc`, which is None without cases of both kinds, and its `cases`."""

    def gathered(own: Sequence[Clips]) -> list[np.ndarray]:
        parts = zip(*(clips.map(_cases, model) for clips in own), strict=True)
        return [np.concatenate([a.reshape(-1, a.shape[-1]) for a in part]) for part in parts]

    sets, figures = (gathered(fitted_on), gathered(judged_on)), {}
    for column, name in enumerate(EVENTS):
        (states, labels), (others, truth) = (
            (hidden[counts[:, column]], comes[counts[:, column], column])
            for hidden, comes, counts in sets
        )
        figures[name] = {"auc": None, "cases": int(truth.sum())}
        if all(len(np.unique(own)) == 2 for own in (labels, truth)):
            figures[name]["auc"] = area_under_curve(others @ _ridge(states, labels), truth)
    return figures


def _ridge(states: np.ndarray, labels: np.ndarray) -> np.ndarray:
    centred = (states - states.mean(axis=0)).astype(float)
    gram = centred.T @ centred
    return np.linalg.solve(gram + _RIDGE * np.diag(gram.diagonal() + 1e-6), centred.T @ labels)


def area_under_curve(scores: np.ndarray, truth: np.ndarray) -> Any:
    """The chance that a true case scores above a false one."""
    return float((rankdata(scores)[truth].mean() - (truth.sum() + 1) / 2) / (~truth).sum())
