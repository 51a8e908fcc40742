"""Runs several experiments, compares them, and resumes when it is run again.

wmdistill study --name=ablations --data=data/womd --workdir=runs/ablations

seeds      three seeds of an experiment, under every condition that `evaluate` has
ablations  one change at a time, with the calibration of the predicted scales
drift      lane offset over time, after demonstrations that sit off-centre
tokens     the token model fine-tuned by cloning, CAT-K, PAIR and shuffled PAIR

--config.a.b=VALUE changes one setting in every run.
"""

import importlib

from absl import flags

from wmdistill.cli.common import require, start_jax
from wmdistill.errors import InputError


def define(given: flags.FlagValues) -> None:
    flags.DEFINE_enum(
        "name", None, ["seeds", "ablations", "drift", "tokens"], "Which study.", given
    )
    flags.DEFINE_string("workdir", None, "The folder for its runs and its report.", given)
    flags.DEFINE_string("data", None, "A prepared data set; without one, generated scenes.", given)
    flags.DEFINE_string("experiment", None, "What to vary; each study has a default.", given)
    require(given, "name", "workdir")


def run(given: flags.FlagValues, overrides: dict[str, str]) -> None:
    if given["name"].value == "drift" and given.data:
        raise InputError("--data does not go with --name=drift, which generates its own")
    start_jax(given)
    from wmdistill import files, settings
    from wmdistill.training.experiment import load_experiment

    study = importlib.import_module(f"wmdistill.experiments.studies.{given['name'].value}")
    config = load_experiment(given.experiment) if given.experiment else study.default_experiment()
    workdir = files.locate(given.workdir)
    figures, report = study.run(settings.override(config, overrides), given.data, workdir)
    files.write_json(workdir / f"{given['name'].value}.json", figures)
    print(f"\n{report}\n\nWrote {workdir}")
