"""Sends a pursuer after a policy in each episode, and keeps the scenes that it should survive.

wmdistill attack --model=diffusion --policy=runs/womd/export/student --data=data/womd
"""

from absl import flags

from wmdistill.cli.common import require, start_jax


def define(given: flags.FlagValues) -> None:
    flags.DEFINE_string("model", None, "A diffusion model's export.", given)
    flags.DEFINE_string("policy", None, "A policy's export.", given)
    flags.DEFINE_string("data", None, "A prepared data set; without one, generated scenes.", given)
    flags.DEFINE_string("split", "validation", "Which of its splits.", given)
    flags.DEFINE_string("output", None, "A new folder for the hard scenes, as a data set.", given)
    flags.DEFINE_integer("seed", 0, "Of the noise.", 0, 2**31 - 1, given)
    require(given, "model", "policy")


def run(given: flags.FlagValues) -> None:
    start_jax(given)
    from wmdistill.generation.adversarial import attack_table
    from wmdistill.generation.jobs import attack

    rates = attack(**given.flag_values_dict())
    print(f"On {rates['scored_episodes']} episodes:\n\n{attack_table({'policy': rates})}")
    if given.output and rates["hard_scenes"]:
        print(f"\nWrote {rates['hard_scenes']} scenes to {given.output}")
    elif given.output:
        print("\nNo scene was hard, so nothing was written.")
