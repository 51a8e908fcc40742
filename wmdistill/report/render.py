"""Chooses scenes, and writes their pictures."""

import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from wmdistill import files
from wmdistill.data.loading import scenes_named
from wmdistill.errors import InputError
from wmdistill.report.picture import scene_figure
from wmdistill.scene.scene import Scene

_SUFFIXES = (".png", ".svg", ".pdf")


def render(
    splits: Mapping[str, Sequence[Scene]], output: Path, ids: Sequence[str], count: int, step: int
) -> int:
    """Returns the number of pictures."""
    single = output.suffix.lower() in _SUFFIXES
    if output.suffix.lower() in (".gif", ".mp4", ".jpg", ".jpeg"):
        raise InputError(f"--output={output}: pictures can be {', '.join(_SUFFIXES)}")
    if single and len(ids) > 1:
        raise InputError(f"--output={output} holds one scene; for several, name a folder")
    files.require_writable(output, directory=not single)
    if ids:
        scenes = [*itertools.chain(*scenes_named(splits, ids).values())]
    else:
        scenes = _spread([*splits.values()], 1 if single else count)
    with files.staged(output) as draft:
        if not single:
            draft.mkdir()
        for number, scene in enumerate(scenes):
            name = re.sub(r"[^\w.@-]", "_", f"{number:03d}-{scene.id}")[:120]
            scene_figure(scene, step).savefig(draft if single else draft / f"{name}.png", dpi=110)
    return len(scenes)


def _spread(splits: Sequence[Sequence[Scene]], count: int) -> list[Scene]:
    places = [(split, position) for split in splits for position in range(len(split))]
    chosen = np.linspace(0, len(places) - 1, min(count, len(places))).round().astype(int)
    return [split[position] for split, position in (places[index] for index in chosen)]
