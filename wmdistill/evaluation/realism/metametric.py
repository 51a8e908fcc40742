"""From rollouts to features, from features to the log's likelihood, and from those to a score."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wmdistill.data.submissions import Rollouts
from wmdistill.errors import InputError
from wmdistill.evaluation.realism.interaction import interaction_features
from wmdistill.evaluation.realism.motion import kinematics
from wmdistill.evaluation.realism.road import distance_to_road_edge, red_light_violations
from wmdistill.evaluation.realism.scenario import Scenario
from wmdistill.scene.agents import Array
from wmdistill.scene.scene import FUTURE, HORIZON, PRESENT

YEARS = (2024, 2025)
_MAX_COORDINATE = 1e9  # m. Its square must fit a float32, with room to spare.


class _Histogram(NamedTuple):
    low: float
    high: float
    bins: int
    reach: int = 0  # The steps to either side that a logged value is made from.


_HISTOGRAMS = {
    "linear_speed": _Histogram(0, 25, 10, reach=1),
    "linear_acceleration": _Histogram(-12, 12, 11, reach=2),
    "angular_speed": _Histogram(-0.628, 0.628, 11, reach=1),
    "angular_acceleration": _Histogram(-3.14, 3.14, 11, reach=2),
    "distance_to_nearest_object": _Histogram(-5, 40, 10),
    "time_to_collision": _Histogram(0, 5, 10),
    "distance_to_road_edge": _Histogram(-20, 40, 10),
}
_HISTOGRAM_PRIOR, _BERNOULLI_PRIOR = 0.1, 0.001  # Added to each count.
_WEIGHTS = {  # In each of YEARS.
    "kinematic_metrics": {
        "linear_speed": (0.05, 0.05),
        "linear_acceleration": (0.05, 0.05),
        "angular_speed": (0.05, 0.05),
        "angular_acceleration": (0.05, 0.05),
    },
    "interactive_metrics": {
        "distance_to_nearest_object": (0.1, 0.1),
        "collision_indication": (0.25, 0.25),
        "time_to_collision": (0.1, 0.1),
    },
    "map_based_metrics": {
        "distance_to_road_edge": (0.1, 0.05),
        "offroad_indication": (0.25, 0.25),
        "traffic_light_violation": (0.0, 0.05),
    },
}


def check_year(year: int) -> None:
    if year not in YEARS:
        raise InputError(f"the weights are those of {YEARS[0]} or {YEARS[1]}, and not {year}")


def score_scenario(scenario: Scenario, rollouts: Rollouts, year: int = 2025) -> dict[str, float]:
    """Every field of the official result, and the three groups."""
    check_year(year)
    found, poses = features(scenario, rollouts)
    valid, is_vehicle = scenario.valid[scenario.evaluated], scenario.is_vehicle[scenario.evaluated]
    logged = valid[:, FUTURE]
    per_agent = [
        _log_probabilities({name: found[name][row] for name in _HISTOGRAMS})
        for row in range(len(valid))
    ]
    likelihoods = {}
    for name, histogram in _HISTOGRAMS.items():
        scored = _scored_steps(logged, histogram.reach)
        if name == "time_to_collision":
            scored = scored & is_vehicle[:, None]
        if not scored.any():
            raise InputError(f"scene {scenario.id} has no logged future on which to score {name}")
        likelihoods[name] = np.exp(np.array([own[name] for own in per_agent])[scored].mean())

    # Quirk: a rollout's events count only at the steps at which the log is valid.
    collided, off_road, ran_red = (
        (events & logged[:, None]).any(axis=-1)
        for events in (
            found["distance_to_nearest_object"] < 0,
            found["distance_to_road_edge"] > 0,
            found["traffic_light_violation"],
        )
    )
    likelihoods["collision_indication"] = _bernoulli(collided)
    likelihoods["offroad_indication"] = _bernoulli(off_road)
    likelihoods["traffic_light_violation"] = _bernoulli(ran_red & is_vehicle[:, None])

    weights = {
        group: {name: both[YEARS.index(year)] for name, both in own.items()}
        for group, own in _WEIGHTS.items()
    }
    sums = {g: sum(w * likelihoods[name] for name, w in own.items()) for g, own in weights.items()}
    # Quirk: the history counts, with errors of zero.
    errors = np.linalg.norm(poses[:, :3, 1:] - poses[:, :3, :1], axis=1)
    ade = np.mean(errors, axis=-1, where=valid[:, None]).mean(axis=0)
    figures = {
        "metametric": sum(sums.values()),
        "average_displacement_error": ade.mean(),
        "min_average_displacement_error": ade.min(),
        **{f"{name}_likelihood": likelihoods[name] for own in weights.values() for name in own},
        "simulated_collision_rate": collided[:, 1:].mean(),
        "simulated_offroad_rate": off_road[:, 1:].mean(),
        "simulated_traffic_light_violation_rate": ran_red[:, 1:].mean(),
        **{group: sums[group] / sum(own.values()) for group, own in weights.items()},
    }
    return {name: float(value) for name, value in figures.items()}


def features(scenario: Scenario, rollouts: Rollouts) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Of the E evaluated agents: [E, 1 + R, 80] with the log first; and all their poses."""
    future = _in_order(scenario, rollouts)
    poses = np.repeat(scenario.poses[:, :, None], 1 + future.shape[2], axis=2)
    valid = np.repeat(scenario.valid[:, None], 1 + future.shape[2], axis=1)
    poses[:, :, 1:, FUTURE], valid[:, 1:, FUTURE] = future, True
    chosen = np.flatnonzero(scenario.evaluated)
    # These run on the device while the host prepares the search of the map.
    per_agent = [
        own | _kinematics(poses[agent])
        for agent, own in zip(
            chosen, interaction_features(poses, valid, scenario.size, chosen), strict=True
        )
    ]
    poses, valid, size = poses[chosen], valid[chosen], scenario.size[chosen]
    return {
        "distance_to_road_edge": distance_to_road_edge(poses, valid, size, scenario.edges),
        "traffic_light_violation": red_light_violations(
            poses, valid, scenario.lanes, scenario.lights
        ),
        **{name: np.array([own[name] for own in per_agent]) for name in per_agent[0]},
    }, poses


_kinematics = jax.jit(kinematics)


def _in_order(scenario: Scenario, rollouts: Rollouts) -> np.ndarray:
    """[A, 4, R, 80], in the order of the scenario's agents."""
    ids, place = np.asarray(rollouts.track_id).tolist(), f"scene {scenario.id}"
    shapes = {np.shape(values) for values in rollouts[1:]}
    if len(shapes) > 1 or (shape := shapes.pop())[1:] != (len(ids), HORIZON) or not shape[0]:
        raise InputError(f"{place}: x, y, z and heading must be [rollouts, {len(ids)}, {HORIZON}]")
    row_of, wanted = {agent: row for row, agent in enumerate(ids)}, scenario.track_id.tolist()
    if missing := [agent for agent in wanted if agent not in row_of]:
        raise InputError(f"{place}: agent {missing[0]} is missing from the rollouts")
    if extra := sorted(set(ids) - set(wanted)):
        raise InputError(f"{place}: agent {extra[0]} is not in the scene at step {PRESENT}")
    if len(ids) > len(row_of):
        raise InputError(f"{place}: agent {max(ids, key=ids.count)} is given twice")
    rows = [row_of[agent] for agent in wanted]
    future = np.array([np.asarray(values, np.float32)[:, rows] for values in rollouts[1:]])
    if not (sound := np.abs(future) < _MAX_COORDINATE).all():
        field, rollout, agent, step = np.argwhere(~sound)[0]
        raise InputError(
            f"{place}: agent {wanted[agent]} has {Rollouts._fields[1 + field]} = "
            f"{future[field, rollout, agent, step]} at step {PRESENT + 1 + step} of rollout "
            f"{rollout}; NaN, infinite and huge values cannot be scored"
        )
    return future.transpose(2, 0, 1, 3)


@jax.jit
def _log_probabilities(values: dict[str, Array]) -> dict[str, Array]:
    """Of one agent's logged values [80], under the histograms of all its simulated ones."""
    found = {}
    for name, (low, high, bins, _) in _HISTOGRAMS.items():
        edges = np.linspace(low, high, bins + 1, dtype=np.float32)[1:-1, None, None]
        # Quirk: a NaN is below no edge, and so falls in the last bin.
        below = values[name] < edges
        total = values[name][1:].size
        counts = jnp.diff(below[:, 1:].sum(axis=(1, 2)), prepend=0, append=total)
        shares = (counts + _HISTOGRAM_PRIOR) / (total + _HISTOGRAM_PRIOR * bins)
        found[name] = jnp.log(shares)[(~below[:, 0]).sum(axis=0)]
    return found


def _scored_steps(valid: np.ndarray, reach: int) -> np.ndarray:
    """Quirk: what lies before the first future step counts as invalid."""
    for _ in range(reach):
        valid = np.pad(valid[:, 2:] & valid[:, :-2], ((0, 0), (1, 1)))
    return valid


def _bernoulli(flags: np.ndarray) -> float:
    """For flags [E, 1 + R], with the log's first."""
    agreeing = (flags[:, 1:] == flags[:, :1]).sum(axis=1)
    shares = (agreeing + _BERNOULLI_PRIOR) / (flags.shape[1] - 1 + 2 * _BERNOULLI_PRIOR)
    return float(np.exp(np.log(shares).mean()))
