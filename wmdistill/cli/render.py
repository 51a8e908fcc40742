"""Draws scenes from above: the map, every track, and the boxes at one step.

wmdistill render --data=data/womd --count=8 --output=pictures
"""

from absl import flags

from wmdistill import files
from wmdistill.cli.common import require
from wmdistill.extras import needs


def define(given: flags.FlagValues) -> None:
    flags.DEFINE_string("output", None, "A .png, .svg or .pdf for one scene, or a folder.", given)
    flags.DEFINE_string("data", None, "A prepared data set; without one, generated scenes.", given)
    flags.DEFINE_string("split", None, "Which of its splits; by default, all.", given)
    flags.DEFINE_multi_string("scene", [], "The id of a scene to draw.", given)
    flags.DEFINE_integer("count", 8, "Without --scene: how many, spread out.", 1, None, given)
    flags.DEFINE_integer("step", 10, "When to draw the boxes and signals.", 0, 90, given)
    require(given, "output")


def run(given: flags.FlagValues) -> None:
    with needs("render", "drawing"):
        from wmdistill.report.render import render
    from wmdistill.data.loading import open_data

    data = open_data(given.data)
    splits = data.chosen(given.split)
    count = render(splits, files.local(given.output), given.scene, given.count, given.step)
    print(f"Drew {count} in {given.output}")
