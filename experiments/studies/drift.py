"""Demonstrators sit 0.5 m off-centre for long stretches. Who comes back? See docs/results.md.

wmdistill study --name=drift --workdir=runs/drift
"""

import itertools
from typing import Any

import numpy as np
from etils.epath import Path
from tabulate import tabulate

from wmdistill import api, files, settings, sharding
from wmdistill.evaluation import lanes
from wmdistill.extras import needs
from wmdistill.models.exports import load_policy
from wmdistill.scene.scene import DT
from wmdistill.training.experiment import Experiment, load_experiment

with needs("render", "the drift plot"):
    from matplotlib.figure import Figure

_OFFSET = 0.5
_CASES = [
    lanes.Case("drift", speed, cornering, side * _OFFSET)
    for speed, cornering, side in itertools.product((10, 15, 20, 25), (0, 0.8, -0.8), (1, -1))
]


def default_experiment() -> Experiment:
    habits = {"off_centre": _OFFSET, "steadiness": 1, "seconds_off_centre": 15}
    changes = {f"data.generated_drivers.{name}": str(value) for name, value in habits.items()}
    return settings.override(load_experiment("demo"), changes | {"baselines": "cloned"})


def run(config: Experiment, data: None, workdir: Path) -> tuple[dict[str, Any], str]:
    exports = workdir / "default" / "export"
    api.train(config, exports.parent)
    # It shows how much of the effect is the loop's, and how much the cost's.
    plain = {"baselines": "none", "distillation.refinement.centre_cost": 0}
    api.train(
        config, workdir / "no_centre_cost", init_from=exports / "world_model", overrides=plain
    )
    policies = {
        "cloned": exports / "cloned",
        "student": exports / "student",
        "student, no centre cost": workdir / "no_centre_cost" / "export" / "student",
    }
    mesh = sharding.local_mesh()
    offsets = {
        name: np.abs(lanes.drive_cases(load_policy(path), mesh, _CASES, ideal_vehicle=True).offset)
        for name, path in policies.items()
    }
    _plot(offsets, workdir / "drift.png")
    settled = {name: float(own[:, -lanes.SETTLED :].mean()) for name, own in offsets.items()}
    report = tabulate(settled.items(), ["", "settled offset, m"], "github", ".2f")
    return {"settled_offset": settled}, report


def _plot(offsets: dict[str, np.ndarray], path: Path) -> None:
    figure = Figure((6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    seconds = DT * np.arange(1, lanes.DURATION + 1)
    for name, own in offsets.items():
        axes.plot(seconds, own.mean(axis=0), label=name)
        axes.fill_between(seconds, *np.percentile(own, [25, 75], axis=0), alpha=0.15)
    axes.set(xlabel="time (s)", ylabel="distance from the lane's centre (m)", ylim=(0, None))
    axes.set_title(f"Mean and quartiles of {len(_CASES)} drives")
    axes.legend()
    with files.staged(path) as draft:
        figure.savefig(draft)
