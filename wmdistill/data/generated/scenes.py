"""Seeded scenes, for work without logs."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from wmdistill.data.generated import roads
from wmdistill.data.generated.drivers import DriverHabits, drive
from wmdistill.scene.building import make_scene
from wmdistill.scene.scene import STEPS, Scene, Signals

LAYOUTS: dict[str, Callable[[np.random.Generator], roads.Road]] = {
    "straight": roads.straight,
    "signalled": functools.partial(roads.junction, signalled=True),
    "bends": roads.bends,
    "unsignalled": functools.partial(roads.junction, signalled=False),
    "merge": roads.merge,
}


@dataclasses.dataclass(frozen=True)
class GeneratedScenes(Sequence[Scene]):
    """Each scene depends on its position and the seed alone. The layouts take turns."""

    size: int
    seed: int = 0
    habits: DriverHabits = DriverHabits()
    layouts: tuple[str, ...] = tuple(LAYOUTS)

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: Any) -> Any:
        position = range(self.size)[index]
        layout = self.layouts[position % len(self.layouts)]
        rng = np.random.default_rng([self.seed, position])
        road = LAYOUTS[layout](rng)
        drives = drive(road, self.habits, rng)
        seen = drives.valid.any(axis=1)
        governed = [path for path in road.paths if path.phase >= 0]
        lanes = np.array([path.lanes[1] for path in governed], int)
        signals = Signals(
            lane=lanes,
            stop_point=np.reshape([road.builder.polylines[lane][0] for lane in lanes], (-1, 3)),
            state=drives.signals[[path.phase for path in governed]].reshape(-1, STEPS),
        )
        return make_scene(
            f"{layout}-{self.seed}-{position}",
            drives.position[seen],
            heading=drives.heading[seen],
            size=drives.size[seen],
            valid=drives.valid[seen],
            road_map=road.builder,
            signals=signals,
        )
