"""The predictor's anchors [3 types, modes, 2]: where agents are after 8 s, in their own frame."""

import warnings
from collections.abc import Iterable

import numpy as np
from scipy.cluster.vq import kmeans2

from wmdistill.scene import geometry
from wmdistill.scene.agents import TYPES, logged_boxes, type_of
from wmdistill.scene.log import run_ends
from wmdistill.scene.scene import HORIZON, PRESENT, Tracks


def cluster_anchors(logs: Iterable[Tracks], modes: int, seed: int) -> np.ndarray:
    """By k-means, over the logs and their mirror images. A missing type takes the others'."""
    rng, found = np.random.default_rng(seed), [_end_points(tracks) for tracks in logs]
    ends, types = (np.concatenate(parts) for parts in zip(*found, strict=True))
    anchors = []
    for number in range(len(TYPES)):
        own = ends[types == number] if (types == number).any() else ends
        own = np.concatenate([own, own * [1, -1], np.zeros((1, 2))])
        # Repeated and blurred, even a few points fill all the modes.
        own = np.resize(own, (max(len(own), 4 * modes), 2))
        with warnings.catch_warnings(action="ignore"):  # An empty cluster keeps its place.
            anchors.append(kmeans2(rng.normal(own, 0.1), modes, minit="++", seed=rng)[0])
    return np.array(anchors, np.float32)


def _end_points(tracks: Tracks) -> tuple[np.ndarray, np.ndarray]:
    agents = logged_boxes(tracks)
    whole = np.flatnonzero(run_ends(agents)[PRESENT] >= PRESENT + HORIZON)
    start, end = agents.take((PRESENT, whole)), agents.take((PRESENT + HORIZON, whole))
    return np.column_stack(geometry.to_local(start, end.x, end.y)), type_of(start.kind)
