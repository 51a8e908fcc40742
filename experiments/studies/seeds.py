"""Three seeds of an experiment, under every condition. See docs/results.md.

wmdistill study --name=seeds --experiment=womd_small --data=data/womd --workdir=runs/seeds

The later seeds reuse the first one's world model.
"""

from typing import Any

import jax
import numpy as np
from etils.epath import Path
from tabulate import tabulate

from wmdistill import api
from wmdistill.data.loading import open_data
from wmdistill.evaluation.benchmark import Trial, courses, run_trials, summarise_each
from wmdistill.evaluation.summary import summary_table
from wmdistill.models.exports import load_policy, load_world_model
from wmdistill.training.experiment import Experiment, load_experiment

_SEEDS = (0, 1, 2)


def default_experiment() -> Experiment:
    return load_experiment("womd_small")


def run(config: Experiment, data: str | None, workdir: Path) -> tuple[dict[str, Any], str]:
    validation = open_data(data).split("validation")
    shared = workdir / "0" / "export" / "world_model"
    for seed in _SEEDS:
        reused = [shared] if seed else []
        api.train(config, workdir / str(seed), data or (), seed=seed, init_from=reused)
    teacher = load_world_model(shared)
    trials = {
        ("log", 0): Trial("log"),
        ("teacher", 0): Trial(teacher),
        ("braking car", 0): Trial("brake"),
        ("braking car, learned traffic", 0): Trial("brake", teacher),
    }
    conditions: dict[str, dict[str, Any]] = {
        "": {},
        ", displaced": {"displaced": True},
        ", IDM": {"traffic": "idm"},
        ", learned traffic": {"traffic": teacher},
    }
    policies = {
        (name, seed): load_policy(path)
        for name in ("cloned", "perturbed", "student")
        for seed in _SEEDS
        if (path := workdir / str(seed) / "export" / name).exists()
    }
    for suffix, condition in conditions.items():
        for (name, seed), policy in policies.items():
            trials[name + suffix, seed] = Trial(policy, seed=seed, **condition)
    rows = _by_name(run_trials(courses(validation, for_idm=True), trials, summarise_each))
    suites = _by_name({key: api.evaluate_lanes(policy) for key, policy in policies.items()})

    means = {name: jax.tree.map(lambda *v: float(np.mean(v)), *own) for name, own in rows.items()}
    each = [
        {
            "": name,
            "fails": ", ".join(f"{row['failure_rate']:.1%}" for row in rows[name]),
            **{
                s: ", ".join(str(o[s]["passed"]) for o in own)
                for s in ("lane_centre", "lane_change")
            },
        }
        for name, own in suites.items()
    ]
    report = f"Means:\n\n{summary_table(means)}\n\nBy seed:\n\n{tabulate(each, 'keys', 'github')}"
    return {"means": means, "seeds": rows, "lanes": suites}, report


def _by_name(figures: dict[tuple[str, int], Any]) -> dict[str, list[Any]]:
    grouped: dict[str, list[Any]] = {}
    for (name, _), own in figures.items():
        grouped.setdefault(name, []).append(own)
    return grouped
