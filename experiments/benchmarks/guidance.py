"""What guidance achieves, and what it costs in time.

python -m wmdistill.experiments.benchmarks.guidance runs/diffusion/export/diffusion data/womd

Weights of zero leave a sample as it is, so that every row has the same noise and program.
"""

import sys
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from tabulate import tabulate

import wmdistill
from wmdistill import Collision, Goal, OnRoad, Scene
from wmdistill.models.diffusion.model import DiffusionModel

_MODES = 3


def measure(model: DiffusionModel, scenes: Sequence[Scene], **options: Any) -> str:
    rows = []
    cases = [("unguided", 0.0, 0.0, 0), ("collision and on-road", 1.0, 0.0, 0)]
    cases += [(f"those, and a goal from mode {mode}", 1.0, 1.0, mode) for mode in range(_MODES)]
    for name, care, aim, mode in cases:
        costs = Collision(weight=care), OnRoad(weight=care), Goal(mode=mode, weight=aim)
        start = time.perf_counter()
        made = list(wmdistill.generate_scenes(model, scenes, costs, **options))
        row = {"": name, "s a scene": f"{(time.perf_counter() - start) / len(made):.2f}"}
        for rate in made[0].incidents:
            part, whole = np.sum([one.incidents[rate] for one in made], axis=0)
            row[rate] = f"{part / whole:.1%} of {whole}"
        misses = np.concatenate([one.goal_misses for one in made])
        rows.append(row | {"median miss": np.median(misses), "90%": np.quantile(misses, 0.9)})
    return tabulate(rows, "keys", "github", ".2f")


if __name__ == "__main__":
    export, data = sys.argv[1:]
    print(measure(wmdistill.load_diffusion(export), wmdistill.load_scenes(data, "validation")))
