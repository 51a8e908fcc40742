"""Motion tokens: 0.5 s of motion each, as five poses in the frame of the pose before them.

A vocabulary is one array [3 types, V, 5 steps, 3] of x, y and heading. Token 0 stands still.
"""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from scipy.spatial import KDTree

from wmdistill.scene import geometry
from wmdistill.scene.agents import Agents, Array, logged_boxes, type_of
from wmdistill.scene.log import run_ends
from wmdistill.scene.scene import STEPS, Tracks

TOKEN_STEPS = 5
_HALF_BOXES = np.array([[4.8, 2.0], [1.0, 1.0], [2.0, 1.0]], np.float32) / 2
_MIRROR = np.array([1, -1, -1], np.float32)
_SEGMENTS = 204_800  # The most of each type that tokens are drawn from.
_MIN_TRACK = 30  # steps


def corner_distance(half_box: Array, x: Array, y: Array, cos: Array, sin: Array) -> Array:
    """Between two poses, given by their differences: the mean over a box's four corners."""
    total = 0.0
    for side in (1, -1):
        dx, dy = geometry.rotate(cos, sin, half_box[..., 0], side * half_box[..., 1])
        for end in (1, -1):
            squared = (x + end * dx) ** 2 + (y + end * dy) ** 2
            total += squared.__array_namespace__().sqrt(squared)  # A power is not vectorised.
    return total / 4


def of_type(values: Array, kind: Array) -> Array:
    """From [3, V] to [..., V], as choices that fuse with what reads them."""
    own = type_of(kind)[..., None]
    return jnp.where(own == 0, values[0], jnp.where(own == 1, values[1], values[2]))


def distances(vocabulary: Array, agents: Agents, goals: Agents) -> Array:
    """[..., V]: how far from its goal each token would leave each agent."""
    x, y, heading = jnp.moveaxis(vocabulary[:, :, -1], -1, 0)
    goal = geometry.pose_to_local(agents, goals).take((..., None))
    ends = [of_type(field, agents.kind) for field in (x, y, jnp.cos(heading), jnp.sin(heading))]
    misses = [end - at for end, at in zip(ends, (goal.x, goal.y, goal.cos, goal.sin), strict=True)]
    return corner_distance(jnp.asarray(_HALF_BOXES)[type_of(agents.kind)][..., None, :], *misses)


def token_paths(vocabulary: Array, agents: Agents, tokens: Array) -> Agents:
    """Agents [N] along their tokens: [5, N]. Only the poses are moved."""
    path = vocabulary[type_of(agents.kind), tokens]
    moved: Agents = jax.vmap(lambda pose: geometry.moved(agents, *pose.T), 1)(path)
    return moved


def build_vocabulary(logs: Iterable[Tracks], size: int, radius: float, seed: int) -> np.ndarray:
    """A type that the logs lack takes the others' motions."""
    rng, found = np.random.default_rng(seed), [_segments(tracks) for tracks in logs]
    segments, types = (np.concatenate(parts) for parts in zip(*found, strict=True))
    vocabulary = []
    for number, half_box in enumerate(_HALF_BOXES):
        own = segments[types == number] if (types == number).any() else segments
        own = rng.permutation(np.concatenate([own, own * _MIRROR]))[:_SEGMENTS]
        vocabulary.append(_filled(_k_disks(own, half_box, size, radius), size, radius, rng))
    return np.array(vocabulary, np.float32)


def _segments(tracks: Tracks) -> tuple[np.ndarray, np.ndarray]:
    """Every unbroken 0.5 s in which an agent moves, and the agent's type."""
    agents = logged_boxes(tracks)
    whole = run_ends(agents) >= np.arange(STEPS)[:, None] + TOKEN_STEPS
    step, agent = np.nonzero(whole & (agents.valid.sum(axis=0) >= _MIN_TRACK))
    start = agents.take((step[:, None], agent[:, None]))
    later = agents.take((step[:, None] + np.arange(1, TOKEN_STEPS + 1), agent[:, None]))
    local = geometry.pose_to_local(start, later)
    segments = np.stack([local.x, local.y, np.arctan2(local.sin, local.cos)], axis=-1)
    moves = segments[:, -1].any(axis=-1)
    return segments[moves], type_of(start.kind[moves, 0])


def _k_disks(segments: np.ndarray, half_box: np.ndarray, size: int, radius: float) -> np.ndarray:
    """Takes shuffled segments in turn; each that is left removes its disk, and leaves the mean."""
    segments = np.concatenate([np.zeros((1, TOKEN_STEPS, 3), np.float32), segments])
    x, y, heading = segments[:, -1].T
    ends = np.column_stack([x, y, np.cos(heading), np.sin(heading)])
    # Centres are never further apart than corners are on average.
    tree, left, tokens = KDTree(ends[:, :2]), np.ones(len(ends), bool), list[np.ndarray]()
    while len(tokens) < size and left.any():
        drawn = ends[left.argmax()]
        near = np.array(tree.query_ball_point(drawn[:2], radius))
        near = near[left[near] & (corner_distance(half_box, *(ends[near] - drawn).T) <= radius)]
        tokens.append(segments[near].mean(axis=0))
        left[near] = False
    return np.array([segments[0], *tokens[1:]])


def _filled(tokens: np.ndarray, size: int, radius: float, rng: np.random.Generator) -> np.ndarray:
    """Where the logs run out of motions, the spare tokens are variations on those they have."""
    spare = rng.choice(tokens, size - len(tokens))
    ramp = np.arange(1, TOKEN_STEPS + 1)[:, None] / TOKEN_STEPS
    change = rng.normal(size=(len(spare), 1, 3)) * radius * np.array([4, 1, 1])
    return np.concatenate([tokens, spare + change * ramp])
