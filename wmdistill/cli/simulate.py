"""Rolls all agents of each scene out 32 times, and writes a Sim Agents submission.

wmdistill simulate --traffic=runs/womd/export/world_model --data=data/womd --output=submission
"""

from absl import flags

from wmdistill.cli.common import require, start_jax


def define(given: flags.FlagValues) -> None:
    flags.DEFINE_string("traffic", None, "constant, log, idm, or a world model's export.", given)
    flags.DEFINE_string("output", None, "A new folder for the shards.", given)
    flags.DEFINE_string("data", None, "A prepared data set; without one, generated scenes.", given)
    flags.DEFINE_string("split", "validation", "Which of its splits.", given)
    flags.DEFINE_integer("seed", 0, "Of the rollouts.", 0, 2**31 - 1, given)
    flags.DEFINE_string("method", "wmdistill", "The submission's name for its method.", given)
    flags.DEFINE_string("account", None, "The e-mail address that is registered with Waymo.", given)
    flags.DEFINE_list("authors", [], "Their names, with commas between.", given)
    require(given, "traffic", "output")


def run(given: flags.FlagValues) -> None:
    start_jax(given)
    from wmdistill import api

    about = given.method, given.account or "", given.authors
    count = api.simulate(given.traffic, given.output, given.data, given.split, given.seed, *about)
    print(f"Wrote {count} scenes to {given.output}")
