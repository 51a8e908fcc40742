"""Gives scenes new futures from a diffusion model, under costs, and writes them as a data set.

wmdistill generate --model=diffusion --data=data/womd --costs=costs.toml --output=data/new
"""

from absl import flags

from wmdistill.cli.common import require, start_jax


def define(given: flags.FlagValues) -> None:
    flags.DEFINE_string("model", None, "A diffusion model's export.", given)
    flags.DEFINE_string("output", None, "A new folder for the data set.", given)
    flags.DEFINE_string("costs", None, "A TOML file; without one, nothing is guided.", given)
    flags.DEFINE_string("data", None, "A prepared data set; without one, generated scenes.", given)
    flags.DEFINE_string("split", None, "Which of its splits; by default, all.", given)
    flags.DEFINE_multi_string("scene", [], "The id of a scene to take; by default, all.", given)
    flags.DEFINE_integer("samples", 1, "Futures of each scene.", 1, None, given)
    flags.DEFINE_integer("agents", 32, "How many get one; the rest replay the log.", 1, 256, given)
    flags.DEFINE_integer("seed", 0, "Of the noise.", 0, 2**31 - 1, given)
    require(given, "model", "output")


def run(given: flags.FlagValues) -> None:
    start_jax(given)
    from wmdistill.evaluation.clips import clip_table
    from wmdistill.generation.jobs import generate

    options = given.flag_values_dict()
    figures = generate(costs=options.pop("costs") or (), scenes=options.pop("scene"), **options)
    print(clip_table({"generated agents": figures}))
    if (miss := figures["median_goal_miss"]) is not None:
        print(f"\nThe median miss of a goal is {miss:.2f} m.")
    print(f"\nWrote {figures['scenes']} scenes to {given.output}")
