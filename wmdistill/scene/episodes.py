"""Which logged vehicles the driving benchmark drives."""

import numpy as np

from wmdistill.scene.polylines import planar_length
from wmdistill.scene.scene import PRESENT, AgentKind, Tracks

MIN_TRAVEL = 10.0  # m, from the present to the end


def is_episode(tracks: Tracks) -> np.ndarray:
    travel = planar_length(tracks.position[:, -1] - tracks.position[:, PRESENT])
    return (tracks.kind == AgentKind.VEHICLE) & tracks.valid.all(axis=1) & (travel >= MIN_TRAVEL)
