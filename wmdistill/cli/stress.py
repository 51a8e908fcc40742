"""Forces one agent to brake, cut in, stall or not yield, and measures how another responds.

wmdistill stress --traffic=runs/tokens/export/tokens --data=data/womd --output=stress

The responder is driven by --policy, or without one by the traffic.
"""

from absl import flags

from wmdistill.cli.common import require, start_jax


def define(given: flags.FlagValues) -> None:
    flags.DEFINE_string("traffic", "idm", "constant, idm, or a world model's export.", given)
    flags.DEFINE_string("policy", None, "An export, to drive the responder.", given)
    flags.DEFINE_string("output", None, "A new folder for the figures and the report.", given)
    flags.DEFINE_string("data", None, "A prepared data set; without one, generated scenes.", given)
    flags.DEFINE_string("split", "validation", "Which of its splits.", given)
    flags.DEFINE_string("manifest", None, "An earlier run's manifest.json, for its pairs.", given)
    flags.DEFINE_integer("pairs", 50, "Without that: how many of each kind.", 1, None, given)
    flags.DEFINE_integer("rollouts", 4, "Of each pair, normal and forced alike.", 1, None, given)
    flags.DEFINE_integer("videos", 0, "GIFs of each kind's worst pairs.", 0, None, given)
    flags.DEFINE_integer("seed", 0, "Of mining and the rollouts.", 0, 2**31 - 1, given)
    require(given, "output")


def run(given: flags.FlagValues) -> None:
    start_jax(given)
    from wmdistill import api
    from wmdistill.evaluation.stress.summary import stress_table

    metrics = api.stress(**given.flag_values_dict())
    responder = "the policy" if given.policy else "the traffic"
    print(f"On {metrics['pairs']} pairs, with {metrics['traffic']} traffic; {responder} responds.")
    print(f"Normal → forced, with 95% intervals:\n\n{stress_table(metrics['interventions'])}")
    print(f"\nWrote {given.output}")
