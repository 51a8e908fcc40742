"""Exports any kept checkpoint of a run. A policy also gets a StableHLO program.

wmdistill export --workdir=runs/womd --step=4000 --output=policy
"""

from absl import flags

from wmdistill import files
from wmdistill.cli.common import require

_STAGES = ["world_model", "cloned", "perturbed", "student", "tokens_cloned", "tokens", "diffusion"]


def define(given: flags.FlagValues) -> None:
    flags.DEFINE_string("workdir", None, "The run's folder.", given)
    flags.DEFINE_string("output", None, "A new folder for the export.", given)
    flags.DEFINE_enum("stage", None, _STAGES, "By default, the run's last.", given)
    flags.DEFINE_integer("step", None, "By default, the best in tuning.", flag_values=given)
    require(given, "workdir", "output")


def run(given: flags.FlagValues) -> None:
    from wmdistill.training.checkpoints import export_checkpoint
    from wmdistill.training.workdir import Workdir

    workdir, output = Workdir(files.locate(given.workdir)), files.locate(given.output)
    stage, step = export_checkpoint(workdir, given.stage, given.step, output)
    print(f"Wrote step {step} of the {stage} stage to {output}")
