"""Measures speeds after compilation, on whole scenes, with the networks of an experiment.

wmdistill bench --data=data/womd --output=speeds.json

--config.a.b=VALUE changes one setting, as in --config.policy.network.dtype=bfloat16.
"""

from absl import flags

from wmdistill import files, settings
from wmdistill.cli.common import require, start_jax


def define(given: flags.FlagValues) -> None:
    flags.DEFINE_string("output", None, "The JSON file to write.", given)
    flags.DEFINE_string("data", None, "A prepared data set; without one, generated scenes.", given)
    flags.DEFINE_string("experiment", "womd_small", "Whose networks and batch sizes.", given)
    flags.DEFINE_float("seconds", 5.0, "The least time that each figure takes.", 0, 3600, given)
    flags.DEFINE_bool("training_only", False, "Leaves driving and sampling out.", given)
    require(given, "output")


def run(given: flags.FlagValues, overrides: dict[str, str]) -> None:
    start_jax(given)
    from wmdistill.data.loading import generated_data, open_data
    from wmdistill.training.experiment import load_experiment
    from wmdistill.training.speed import measure_speeds

    files.require_writable(given.output, directory=False)
    config = settings.override(load_experiment(given.experiment), overrides)
    settings.check(config)
    data = open_data(given.data) if given.data else generated_data(config.data.generated_train, 1)
    figures = measure_speeds(config, data, given.seconds, given.training_only)
    files.write_json(given.output, figures)
    for name, value in figures.items():
        print(f"{name:30}{value:,}" if not isinstance(value, str) else f"{name:30}{value}")
