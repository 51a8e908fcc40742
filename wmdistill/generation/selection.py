"""How a cost names its agents: by a role, or by their tracks' ids."""

from collections.abc import Sequence

import numpy as np

from wmdistill.errors import InputError
from wmdistill.scene.agents import logged_boxes
from wmdistill.scene.scene import PRESENT, AgentKind, Scene
from wmdistill.sim.neighbourhoods import liveliest

type Selection = str | int | Sequence[str | int]
GROUPS = ("all", "vehicles")  # These take whoever is generated. Any other agent is generated.
ROLES = (*GROUPS, "focus", "sdc", "to_predict")


def select(scene: Scene, selection: Selection) -> np.ndarray:
    """A mask [A] of agents that are there at the present."""
    tracks = scene.tracks
    present = tracks.valid[:, PRESENT]
    if isinstance(selection, str) and selection in ROLES:
        if selection == "focus":
            return np.asarray(np.arange(len(present)) == focus_of(scene))
        vehicles, everyone = tracks.kind == AgentKind.VEHICLE, np.ones_like(present)
        masks = {"all": everyone, "vehicles": vehicles, "sdc": tracks.is_sdc}
        chosen: np.ndarray = present & masks.get(selection, tracks.to_predict)
        if not (chosen.any() or selection in GROUPS):
            raise InputError(f"in scene {scene.id}, no agent has the role {selection}")
        return chosen
    names = np.array(scene.track_names or tracks.id, str)
    wanted = [str(one) for one in ([selection] if isinstance(selection, str | int) else selection)]
    if missing := [name for name in wanted if name not in names[present]]:
        raise InputError(
            f"scene {scene.id} has no track {missing[0]} at step {PRESENT}: give the cost a "
            f"`scene`, or name one of these roles: {', '.join(ROLES)}"
        )
    return np.isin(names, wanted)


def focus_of(scene: Scene) -> int:
    """The moving vehicle with the most moving ones around it, or the next best agent."""
    now = logged_boxes(scene.tracks).take(PRESENT)
    if not now.valid.any():
        raise InputError(f"scene {scene.id} has no agent at step {PRESENT}")
    vehicles = now.valid & (now.kind == AgentKind.VEHICLE)
    moving = vehicles & (now.speed > 0.5)
    return int(liveliest(now._replace(valid=next(filter(np.any, (moving, vehicles, now.valid))))))
