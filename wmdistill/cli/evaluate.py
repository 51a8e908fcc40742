"""Drives a policy through the benchmark, or through the lane suites.

wmdistill evaluate --policy=runs/womd/export/student --data=data/womd --output=results
"""

from absl import flags

from wmdistill import cluster
from wmdistill.cli.common import define_cluster, require, start_jax
from wmdistill.errors import InputError


def define(given: flags.FlagValues) -> None:
    flags.DEFINE_string("policy", None, "An export; or log, or brake (to a stop).", given)
    flags.DEFINE_string("output", None, "The folder for metrics, episodes and a report.", given)
    flags.DEFINE_string("data", None, "A prepared data set; without one, generated scenes.", given)
    flags.DEFINE_string("split", "validation", "Which of its splits.", given)
    flags.DEFINE_string("traffic", "log", "log, idm, or a world model's export.", given)
    flags.DEFINE_enum("suite", "driving", ["driving", "lanes"], "lanes needs no data.", given)
    flags.DEFINE_bool("displaced", False, "Starts 0.5 m, 0.05 rad off; vehicle randomised.", given)
    flags.DEFINE_integer("seed", 0, "Of --displaced.", 0, 2**31 - 1, given)
    flags.DEFINE_string("baseline", None, "A second policy, to compare with.", given)
    flags.DEFINE_string("teacher", None, "A world model's export, for the report.", given)
    flags.DEFINE_integer("shown", 6, "How many of the worst episodes it has.", 0, 100, given)
    define_cluster(given)
    require(given, "policy", "output")


def run(given: flags.FlagValues) -> None:
    start_jax(given)
    from wmdistill import api
    from wmdistill.evaluation.summary import summary_table

    if given.suite == "lanes":
        if given.displaced:
            raise InputError("--displaced does not go with --suite=lanes, whose starts are fixed")
        metrics = api.evaluate_lanes(given.policy, output=given.output)
        suites = ("lane_centre", "lane_change")
        report = "\n".join("{}: {passed}/{cases}".format(s, **metrics[s]) for s in suites)
    else:
        conditions = given.split, given.traffic, given.displaced, given.seed
        report_options = given.output, given.baseline, given.teacher, given.shown
        metrics = api.evaluate(given.policy, given.data, *conditions, *report_options)
        report = f"On {metrics['scored_episodes']} episodes, with {metrics['traffic']} traffic:\n\n"
        report += summary_table(
            {"policy": metrics} | {n: metrics[n] for n in {"baseline"} & {*metrics}}
        )
    if cluster.is_primary():
        print(f"{report}\n\nWrote {given.output}")
