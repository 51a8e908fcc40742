"""Compiles an experiment for simulated devices, and reports their memory and their collectives.

wmdistill footprint --experiment=womd_full --devices=64 --data=data/womd

--config.a.b=VALUE changes one setting, as in --config.machine.fsdp=8.
"""

from absl import flags
from tabulate import tabulate

from wmdistill import files, settings
from wmdistill.cli.common import require
from wmdistill.errors import InputError


def define(given: flags.FlagValues) -> None:
    flags.DEFINE_string("experiment", None, "A name such as womd_full, or a file.", given)
    flags.DEFINE_integer("devices", 8, "How many to simulate.", 1, 1024, given)
    flags.DEFINE_string("data", None, "Its scenes give a pool's size; or else generated.", given)
    flags.DEFINE_string("output", None, "A JSON file to write.", given)
    require(given, "experiment")


def run(given: flags.FlagValues, overrides: dict[str, str]) -> None:
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", given.devices)
    from wmdistill.data.loading import open_data
    from wmdistill.training.experiment import load_experiment
    from wmdistill.training.footprint import measure_footprint

    config = settings.override(load_experiment(given.experiment), overrides)
    settings.check(config)
    if config.common_batch % (given.devices * config.machine.micro_batches):
        raise InputError("each batch_size must be a multiple of --devices × machine.micro_batches")
    if given.output:
        files.require_writable(given.output, directory=False)
    figures = measure_footprint(config, open_data(given.data))
    if given.output:
        files.write_json(given.output, figures)
    stages = figures["stages"].items()
    memory = [{"MB on a device": name, **stage["megabytes"]} for name, stage in stages]
    talk = [
        {"stage": name, "in each": place, "collective": kind, **tally}
        for name, stage in stages
        for place, kinds in stage["collectives"].items()
        for kind, tally in kinds.items()
    ]
    print(f"Mesh: {figures['mesh']}\n\n{tabulate(memory, 'keys', 'github', '.0f')}\n")
    print(tabulate(talk, "keys", "github", ".1f"))
