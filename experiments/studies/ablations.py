"""One change at a time, in short runs that share a world model. See docs/results.md.

wmdistill study --name=ablations --data=data/womd --workdir=runs/ablations
"""

from typing import Any

import numpy as np
from etils.epath import Path
from tabulate import tabulate

from wmdistill import api, settings
from wmdistill.data.indexing import index_scenes
from wmdistill.data.loading import open_data
from wmdistill.evaluation.summary import summary_table
from wmdistill.models.exports import load_policy, load_world_model
from wmdistill.training.calibration import coverage
from wmdistill.training.distillation import Distillation
from wmdistill.training.experiment import Experiment, load_experiment
from wmdistill.training.samples import training_pool, training_scene

_GAUSSIAN = {"policy.network.likelihood": "gaussian"}
_OUTLIERS = {"policy.loss.outliers": "0.05"}
VARIANTS = {
    "default": {},
    "gaussian": _GAUSSIAN,
    "laplace_outliers": _OUTLIERS,
    "gaussian_outliers": _GAUSSIAN | _OUTLIERS,
    "one_hypothesis": {"policy.network.hypotheses": "1"},
    "no_anchor": {"distillation.anchor_steps": "0"},
    "logged_states": {"distillation.states": "log"},
    "replayed_traffic": {"distillation.traffic": "log"},
    "no_refinement": {
        f"distillation.refinement.{name}": "0"
        for name in ("agent_cost", "edge_cost", "centre_cost")
    },
    "bottleneck": {"policy.network.bottleneck_bits": "700"},
}
_CALIBRATED = ("default", "gaussian")


def default_experiment() -> Experiment:
    short = {"policy.optimiser.steps": "1500", "checkpoints": "1", "tuning_repeats": "0"}
    return settings.override(load_experiment("womd_small"), short)


def run(config: Experiment, data: str | None, workdir: Path) -> tuple[dict[str, Any], str]:
    config = settings.override(config, {"baselines": "none"})
    shared, rows = workdir / "default" / "export" / "world_model", {}
    for name, changes in VARIANTS.items():
        print(f"\n{name}")
        reused = [shared] if changes else []
        metrics = api.train(config, workdir / name, data or (), init_from=reused, overrides=changes)
        rows[name] = metrics["student"]

    opened, teacher = open_data(data), load_world_model(shared)
    validation = opened.split("validation")
    first = np.arange(min(len(validation), config.data.pool_scenes))
    held_out = training_pool(index_scenes(validation, first, training_scene))
    calibration = {}
    for name in _CALIBRATED:
        student, loss = load_policy(workdir / name / "export" / "student"), config.policy.loss
        objective = Distillation(student.config, loss, teacher, teacher, config.distillation)
        calibration[name] = coverage(student, objective, held_out)
    covered = [
        {"": f"{name}, {part}", **{f"in {level}": share for level, share in shares.items()}}
        for name, parts in calibration.items()
        for part, shares in parts.items()
    ]
    report = f"{summary_table(rows)}\n\n{tabulate(covered, 'keys', 'github', '.0%')}"
    return {"variants": rows, "calibration": calibration}, report
