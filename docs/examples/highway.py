"""Exported policies keep their lane in highway-env, a simulator that they never saw.

python docs/examples/highway.py 30 cloned/policy.stablehlo student/policy.stablehlo

The number is that of the episodes. It needs jax, flatbuffers and highway-env, and not wmdistill.
"""

import sys
from collections import deque
from pathlib import Path

import gymnasium
import highway_env
import jax
import numpy as np

LANES, LANE_WIDTH, SHOULDER, SPEED_LIMIT = 3, 4.0, 0.5, 30.0
LANE, EDGE, BROKEN_LINE = 0, 2, 3
CONFIG = {
    "observation": {"type": "AttributesObservation", "attributes": ["time"]},
    "action": {"type": "ContinuousAction", "acceleration_range": (-8, 8)},
    "lanes_count": LANES,
    "vehicles_count": 15,
    "simulation_frequency": 10,
    "policy_frequency": 10,
    "duration": 20,
}


def road_around(x):
    """Straight pieces. An edge runs with the road on its left."""
    centres, side = LANE_WIDTH * np.arange(LANES), LANE_WIDTH / 2 + SHOULDER
    lines = [(y, LANE, 1) for y in centres]
    lines += [(y + LANE_WIDTH / 2, BROKEN_LINE, 1) for y in centres[:-1]]
    lines += [(-side, EDGE, 1), (centres[-1] + side, EDGE, -1)]
    middles = 9.5 * (x // 9.5 + np.arange(-5, 8))
    return [
        (at - 4.75 * way, y, 0, at + 4.75 * way, y, 0, kind)
        for y, kind, way in lines
        for at in middles
    ]


def state_of(car):
    velocity = car.speed * np.cos(car.heading), car.speed * np.sin(car.heading)
    return *car.position, 0.75, car.heading, *velocity, car.LENGTH, car.WIDTH, 1.5, 1, 1


def episode(act, env, seed):
    """Its distances from the centre of its first lane, and whether it crashed or left the road."""
    env.reset(seed=seed)
    ego, history, offsets = env.unwrapped.vehicle, deque(maxlen=11), []
    cars, lane = [ego, *(c for c in env.unwrapped.road.vehicles if c is not ego)], ego.position[1]
    history.extend([[state_of(car) for car in cars]] * history.maxlen)
    while True:
        raw = {
            "tracks": np.swapaxes(history, 0, 1),
            "map": road_around(ego.position[0]),
            "signals": [(0, 0, 0, 0, 0)],
            "route": [(ego.position[0] + 2.5 * n, lane, 0, SPEED_LIMIT) for n in range(-6, 40)],
            "stops": [(-1, -1)],
        }
        acceleration, curvature = np.array(act({n: np.float32([v]) for n, v in raw.items()}))[0]
        slip = np.arcsin(np.clip(curvature * ego.LENGTH / 2, -1, 1))
        braking = max(acceleration, -10 * ego.speed)  # highway-env would reverse.
        *_, crashed, over, _ = env.step([braking / 8, np.arctan(2 * np.tan(slip)) / (np.pi / 4)])
        history.append([state_of(car) for car in cars])
        offsets.append(abs(ego.position[1] - lane))
        if crashed or over or not ego.on_road:
            return offsets, crashed, not ego.on_road


gymnasium.register_envs(highway_env)
highway = gymnasium.make("highway-v0", config=CONFIG, disable_env_checker=True)
for path in sys.argv[2:]:
    policy = jax.jit(jax.export.deserialize(bytearray(Path(path).read_bytes())).call)
    drives = (episode(policy, highway, seed) for seed in range(int(sys.argv[1])))
    offsets, crashes, departures = zip(*drives, strict=True)
    aside = np.concatenate(offsets)
    print(
        f"{path}: {aside.mean():.2f} m off centre, in lane {(aside < 1).mean():.0%} of the time, "
        f"crashes {np.mean(crashes):.0%}, leaves the road {np.mean(departures):.0%}"
    )
