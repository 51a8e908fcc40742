"""Scenes from wherever they come."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from wmdistill import files
from wmdistill.data.generated.drivers import DriverHabits
from wmdistill.data.generated.scenes import LAYOUTS, GeneratedScenes
from wmdistill.errors import InputError
from wmdistill.scene.checks import check_scene
from wmdistill.scene.scene import Scene

GENERATED_SCENES = (300, 100)  # For training and for validation, unless it is set otherwise.


class Data(NamedTuple):
    name: str  # For messages.
    splits: Mapping[str, Sequence[Scene]]
    fingerprint: str  # Changes with the content, and not with where it is kept.

    def split(self, name: str) -> Sequence[Scene]:
        if name not in self.splits:
            raise InputError(f"{self.name} has no split '{name}', only: {', '.join(self.splits)}")
        return self.splits[name]

    def chosen(self, name: str | None) -> Mapping[str, Sequence[Scene]]:
        """One split, or all."""
        return {name: self.split(name)} if name else self.splits


# A prepared folder, scenes by split, or None for generated scenes.
type DataLike = str | os.PathLike[str] | Mapping[str, Sequence[Scene]] | None


def open_data(source: DataLike) -> Data:
    if source is None:
        return generated_data(*GENERATED_SCENES)
    if isinstance(source, Mapping):
        return _in_memory(source)
    if not isinstance(source, str | os.PathLike):
        raise InputError('data is a prepared folder, or scenes by split: {"train": [scene, ...]}')
    from wmdistill.data.dataset import open_dataset

    return Data(str(source), *open_dataset(files.locate(source)))


def load_scenes(directory: str | os.PathLike[str], split: str) -> Sequence[Scene]:
    """One split of a prepared data set. Each scene is read when it is asked for."""
    return open_data(directory).split(split)


def scenes_named(
    splits: Mapping[str, Sequence[Scene]], ids: Sequence[str]
) -> dict[str, list[Scene]]:
    """The first scene with each id, by split."""
    found, missing = dict[str, list[Scene]](), dict.fromkeys(ids, True)
    for split, scenes in splits.items():
        for scene in scenes:
            if missing.pop(scene.id, False):
                found.setdefault(split, []).append(scene)
            if not missing:
                return found
    first = next(iter(splits.values()))[0].id
    raise InputError(f"scene {next(iter(missing))} is not in the data, whose first is {first}")


def _in_memory(splits: Mapping[str, Sequence[Scene]]) -> Data:
    digest = hashlib.sha256()
    for name, scenes in splits.items():
        for scene in scenes:
            check_scene(scene)
            digest.update(name.encode() + scene.digest())
    filled = {name: scenes for name, scenes in splits.items() if len(scenes)}
    return Data("the data", filled, digest.hexdigest()[:16])


def generated_data(
    train: int, validation: int, habits: DriverHabits = DriverHabits(), layout: str = "all"
) -> Data:
    layouts = tuple(LAYOUTS) if layout == "all" else (layout,)
    splits = {
        "train": GeneratedScenes(train, 0, habits, layouts),
        "validation": GeneratedScenes(validation, 1, habits, layouts),
    }
    return Data("the generated data", splits, "generated")
