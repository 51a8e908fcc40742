"""Stops a run at the first update that is not finite, and says where that was."""

from collections.abc import Sequence

import jax
import numpy as np

from wmdistill import cluster
from wmdistill.errors import InputError
from wmdistill.training.feed import Hand
from wmdistill.training.step import Report

_NAMED = 8


def require_sound(stage: str, done: int, reports: Sequence[Report], hand: Hand) -> None:
    """`reports` are of the rounds that followed update `done`."""
    sound = np.array(jax.device_get([report.sound for report in reports]))
    if sound.all():
        return
    first = int(sound.argmin())
    round, update = divmod(first, sound.shape[1])
    entries = [e for own in cluster.gather(_entries(reports[round], update, hand)) for e in own]
    culprits = [scene for scene, finite in entries if not finite]
    what = "the loss is" if culprits else "the gradient or the parameters are"
    scenes = list(dict.fromkeys(culprits or [scene for scene, _ in entries]))
    more = f" and {len(scenes) - _NAMED} more" if len(scenes) > _NAMED else ""
    advice = "a lower learning rate may help"
    if 0 < len(culprits) < len(entries) / 2:
        advice = "look for a fault in their data"
    raise InputError(
        f"at step {done + first + 1} of the {stage} stage, {what} not finite, on the scenes "
        f"{', '.join(scenes[:_NAMED])}{more}. That state is not saved; {advice}"
    )


def _entries(report: Report, update: int, hand: Hand) -> list[tuple[str, bool]]:
    """The scene of each of this process's examples, and whether its loss was finite."""
    entries = []
    shards = zip(
        report.scene.addressable_shards, report.finite_loss.addressable_shards, strict=True
    )
    for scenes, finite in shards:
        ids = hand.scene_ids[(scenes.index[1].start or 0) // scenes.data.shape[1]]
        own = zip(np.asarray(scenes.data)[update], np.asarray(finite.data)[update], strict=True)
        entries += [(ids[scene], bool(good)) for scene, good in own]
    return entries
