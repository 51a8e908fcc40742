"""Turns driving logs into a data set: WOMD, INTERACTION, Argoverse 2, or your own tables.

wmdistill prepare --input=womd/ --output=data/womd
"""

from absl import flags

from wmdistill import files
from wmdistill.cli.common import require


def define(given: flags.FlagValues) -> None:
    flags.DEFINE_string("input", None, "A file, or a folder that is searched through.", given)
    flags.DEFINE_string("output", None, "A new folder for the data set.", given)
    flags.DEFINE_string("split", None, "Puts all input into the split of this name.", given)
    flags.DEFINE_string("map", None, "The map for tables; by default, the one beside each.", given)
    flags.DEFINE_bool("skip_corrupt", False, "Leaves out and counts what cannot be read.", given)
    require(given, "input", "output")


def run(given: flags.FlagValues) -> None:
    from wmdistill.data.census import census_report
    from wmdistill.data.prepare import prepare

    map_path = files.local(given.map) if given.map else None
    source, output = files.local(given.input), files.local(given.output)
    print(census_report(prepare(source, output, given.split, map_path, given.skip_corrupt)))
    print(f"\nWrote {output}")
