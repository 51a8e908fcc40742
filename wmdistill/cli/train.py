"""Runs an experiment's stages, and resumes when it is run again.

wmdistill train --experiment=womd_small --data=data/womd --workdir=runs/womd

--config.a.b=VALUE changes one setting, as in --config.policy.optimiser.steps=20000.
"""

from absl import flags

from wmdistill import cluster, files
from wmdistill.cli.common import define_cluster, require, start_jax
from wmdistill.errors import InputError


def define(given: flags.FlagValues) -> None:
    flags.DEFINE_string("experiment", None, "A name such as smoke or demo, or a file.", given)
    flags.DEFINE_string("workdir", None, "The folder for checkpoints, exports and metrics.", given)
    flags.DEFINE_multi_string("data", [], "A prepared data set; without one, generated.", given)
    flags.DEFINE_list("data_weights", None, "Each --data's share; by default, its size.", given)
    flags.DEFINE_multi_string("init_from", [], "An export to reuse or to fine-tune.", given)
    flags.DEFINE_integer("seed", 0, "Of weights and sampling.", 0, 2**31 - 1, given)
    flags.DEFINE_string("profile", None, "A folder for a profiler trace of each stage.", given)
    define_cluster(given)
    require(given, "experiment", "workdir")


def run(given: flags.FlagValues, overrides: dict[str, str]) -> None:
    start_jax(given)
    from wmdistill import api
    from wmdistill.evaluation.clips import clip_table
    from wmdistill.evaluation.summary import summary_table

    try:
        weights = given.data_weights and [float(weight) for weight in given.data_weights]
    except ValueError:
        raise InputError("--data_weights must be numbers, as in --data_weights=3,1") from None
    metrics = api.train(
        given.experiment,
        given.workdir,
        data=given.data,
        weights=weights,
        seed=given.seed,
        init_from=given.init_from,
        overrides=overrides,
        profile=given.profile,
    )
    if not cluster.is_primary():
        return
    rows = {name: row for name, row in metrics.items() if isinstance(row, dict)}
    scenes, exports = f"the {metrics['split']} scenes", files.locate(given.workdir) / "export"
    if "student" not in rows:
        print(f"\nOn {scenes}:\n\n{clip_table(rows)}\n\nThe model is in {exports / list(rows)[-1]}")
    else:
        episodes = rows["log"]["scored_episodes"]
        print(f"\nOn {episodes} episodes of {scenes}, with log-replayed traffic:")
        print(f"\n{summary_table(rows)}\n\nThe policy is in {exports / 'student'}")
    print(f"The report is {exports.parent / 'report.html'}")
    if metrics["split"] != "validation":
        print("\nThe data has no validation episodes, so these figures are not held out.")
