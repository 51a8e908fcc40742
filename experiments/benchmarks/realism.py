"""The realism scorer beside Waymo's own, under the 2025 weights. See docs/results.md.

python3.10 -m venv waymo && waymo/bin/pip install waymo-open-dataset-tf-2-12-0==1.6.7
python -m wmdistill.experiments.benchmarks.realism --official=waymo/bin/python \\
    --scenarios=womd/validation --submission=world_model --submission=idm --scenes=10

The scenes are spread over the split, and the submissions take turns.
"""

import contextlib
import itertools
import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from absl import app, flags
from tabulate import tabulate

from wmdistill.data.scenario_files import ScenarioFiles
from wmdistill.data.submissions import Entry, read_entries
from wmdistill.evaluation.realism.metametric import score_scenario
from wmdistill.evaluation.realism.scenario import from_message

_OFFICIAL = flags.DEFINE_string("official", None, "Waymo's Python.", required=True)
_SCENARIOS = flags.DEFINE_string("scenarios", None, "As for `score`.", required=True)
_SUBMISSIONS = flags.DEFINE_multi_string("submission", None, "As for `score`.", required=True)
_SCENES = flags.DEFINE_integer("scenes", 10, "Each takes Waymo's scorer minutes.", 1)


def _official(message: Any, entry: Entry) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as room:
        paths = Path(room) / "scenario", Path(room) / "rollouts"
        paths[0].write_bytes(message.SerializeToString())
        paths[1].write_bytes(entry.payload)
        line = [Path(_OFFICIAL.value), Path(__file__).with_name("official_scorer.py"), *paths]
        return dict(json.loads(subprocess.run(line, stdout=subprocess.PIPE, check=True).stdout))


def _compared(message: Any, entry: Entry) -> dict[str, Any]:
    theirs = _official(message, entry)
    for _ in range(2):  # The first may compile.
        start = time.process_time()
        ours = score_scenario(from_message(message), entry.rollouts())
    gaps = {name: abs(value - theirs[name]) for name, value in ours.items() if name in theirs}
    return {
        "scene": entry.scene,
        "submission": Path(entry.place).parent.name,
        "metametric": ours["metametric"],
        "theirs": theirs["metametric"],
        "largest difference": max(gaps.values()),
        "in": max(gaps, key=lambda name: gaps[name]),
        "CPU s": time.process_time() - start,
        "their CPU s": theirs["cpu_seconds"],
    }


def main(_: list[str]) -> None:
    rows = []
    with contextlib.closing(ScenarioFiles(Path(_SCENARIOS.value))) as logs:
        for number, path in zip(range(_SCENES.value), itertools.cycle(_SUBMISSIONS.value)):
            position = number * len(logs) // _SCENES.value
            entry = next(itertools.islice(read_entries(Path(path)), position, None))
            rows.append(_compared(logs.read(entry.scene), entry))
            print(rows[-1], flush=True)
    print(tabulate(rows, "keys", "github", ".4g"))


if __name__ == "__main__":
    app.run(main)
