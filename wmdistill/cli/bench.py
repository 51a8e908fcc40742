"""Measures speeds after compilation, on whole scenes, with the networks of an experiment.

wmdistill bench --data=data/womd --output=speeds.json
"""

from pathlib import Path

from absl import flags

from wmdistill import files
from wmdistill.cli.common import require, use_all_cores


def define(given: flags.FlagValues) -> None:
    flags.DEFINE_string("output", None, "The JSON file to write.", given)
    flags.DEFINE_string("data", None, "A prepared data set; without one, generated scenes.", given)
    flags.DEFINE_string("experiment", "womd_small", "Whose networks and batch sizes.", given)
    flags.DEFINE_float("seconds", 5.0, "The least time that each figure takes.", 0, 3600, given)
    require(given, "output")


def run(given: flags.FlagValues) -> None:
    use_all_cores()
    from wmdistill.data.loading import open_data
    from wmdistill.training.experiment import load_experiment
    from wmdistill.training.speed import measure_speeds

    files.require_writable(Path(given.output), directory=False)
    figures = measure_speeds(
        load_experiment(given.experiment), open_data(given.data), given.seconds
    )
    files.write_json(Path(given.output), figures)
    for name, value in figures.items():
        print(f"{name:30}{value:,}" if not isinstance(value, str) else f"{name:30}{value}")
