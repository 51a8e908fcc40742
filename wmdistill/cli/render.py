"""Draws logged scenes from above, or episodes that policies drive side by side.

wmdistill render --data=data/womd --count=8 --output=pictures
wmdistill render --data=data/womd --policy=runs/womd/export/student --output=worst.mp4
"""

from absl import flags

from wmdistill import files
from wmdistill.cli.common import require, start_jax
from wmdistill.extras import needs


def define(given: flags.FlagValues) -> None:
    flags.DEFINE_string("output", None, "A .png, .svg, .pdf, .gif or .mp4; or a folder.", given)
    flags.DEFINE_string("format", "png", "Of the files in a folder.", given)
    flags.DEFINE_string("data", None, "A prepared data set; without one, generated scenes.", given)
    flags.DEFINE_string("split", None, "Which of its splits; by default, all.", given)
    flags.DEFINE_multi_string("scene", [], "The id of a scene to draw.", given)
    flags.DEFINE_integer("count", 8, "How many scenes, or worst episodes.", 1, None, given)
    flags.DEFINE_integer("step", 10, "The moment that a still picture shows.", 0, 90, given)
    flags.DEFINE_multi_string("policy", [], "An export, log or brake, to drive a car.", given)
    flags.DEFINE_integer("track", None, "That car; by default, the worst.", flag_values=given)
    require(given, "output")


def run(given: flags.FlagValues) -> None:
    if given.policy:
        start_jax(given)
    from wmdistill.data.loading import open_data

    splits, output = open_data(given.data).chosen(given.split), files.local(given.output)
    with needs("render", "drawing"):
        from wmdistill.report.render import render

        choice = given.scene, given.count, given.step, given.format, given.policy, given.track
        print(f"Drew {render(splits, output, *choice)} in {given.output}")
