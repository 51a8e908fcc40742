"""Scores a Sim Agents submission with the realism metametric, as Waymo's scorer does.

wmdistill score --scenarios=womd/validation --submission=submission --output=realism.json
"""

from absl import flags

from wmdistill.cli.common import require, start_jax


def define(given: flags.FlagValues) -> None:
    flags.DEFINE_string("scenarios", None, "A TFRecord of Scenarios, or a folder of them.", given)
    flags.DEFINE_string("submission", None, "A shard, a folder of shards, or the tar.gz.", given)
    flags.DEFINE_enum("year", "2025", ["2024", "2025"], "Whose weights.", given)
    flags.DEFINE_string("output", None, "The JSON file to write.", given)
    require(given, "scenarios", "submission", "output")


def run(given: flags.FlagValues) -> None:
    start_jax(given)
    from wmdistill.evaluation.realism.scoring import score

    result = score(given.scenarios, given.submission, int(given.year), given.output)
    print(f"Means of {len(result['scenes'])} scenes, under the {given.year} weights:\n")
    for name, value in result["mean"].items():
        print(f"{name:42}{value:.4f}")
    print(f"\nWrote {given.output}")
