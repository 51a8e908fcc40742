"""Attacks a student, and distils it further on the scenes that it fails. It resumes when run again.

wmdistill harden --experiment=womd_hardening --data=data/womd --workdir=runs/hard \\
  --model=diffusion --teacher=runs/womd/export/world_model --policy=runs/womd/export/student

--config.a.b=VALUE changes one setting, as in --config.hardening.rounds=1.
"""

from absl import flags

from wmdistill import files
from wmdistill.cli.common import require, start_jax


def define(given: flags.FlagValues) -> None:
    flags.DEFINE_string("experiment", None, "A name or a file: each round's distillation.", given)
    flags.DEFINE_string("workdir", None, "The folder for the rounds, export and metrics.", given)
    flags.DEFINE_string("model", None, "A diffusion model's export.", given)
    flags.DEFINE_string("teacher", None, "A world model's export.", given)
    flags.DEFINE_string("policy", None, "The export of the student to begin with.", given)
    flags.DEFINE_string("data", None, "A prepared data set; without one, generated scenes.", given)
    flags.DEFINE_integer("seed", 0, "Of the attacks and the sampling.", 0, 2**30, given)
    require(given, "experiment", "workdir", "model", "teacher", "policy")


def run(given: flags.FlagValues, overrides: dict[str, str]) -> None:
    start_jax(given)
    from wmdistill import api
    from wmdistill.generation.adversarial import attack_table

    metrics = api.harden(**given.flag_values_dict(), overrides=overrides)
    rows = {name: metrics[name] for name in ("before", "after")}
    print(f"\nOn {rows['after']['scored_episodes']} validation episodes, each attacked afresh:")
    export = files.locate(given.workdir) / "export" / "student"
    print(f"\n{attack_table(rows)}\n\nThe policy is in {export}")
