"""How things look, in pictures, videos and pages alike."""

import numpy as np

from wmdistill.scene.scene import AgentKind, FeatureKind, SignalState

FEATURE_STYLES = {  # Colour and line width.
    FeatureKind.LANE: ("#c9d3de", 0.7),
    FeatureKind.ROAD_LINE: ("#9a9a9a", 0.5),
    FeatureKind.ROAD_EDGE: ("#111111", 1.1),
    FeatureKind.CROSSWALK: ("#d9b44a", 0.8),
    FeatureKind.SPEED_BUMP: ("#b08968", 0.8),
    FeatureKind.DRIVEWAY: ("#cfc6b8", 0.6),
}
DRIVEN, ACTOR, OTHERS, FAILED = "#2b6cb0", "#d6336c", "#adb5bd", "#e03131"
_AGENT_COLOURS = {
    AgentKind.VEHICLE: DRIVEN,
    AgentKind.PEDESTRIAN: "#c53090",
    AgentKind.CYCLIST: "#2f9e6e",
}
_SIGNAL_COLOURS = {"STOP": "red", "CAUTION": "orange", "GO": "limegreen", "UNKNOWN": "grey"}
SIGNAL_COLOURS = [_SIGNAL_COLOURS[state.name.split("_")[-1]] for state in SignalState]


def agent_colours(kinds: np.ndarray, is_sdc: np.ndarray) -> list[str]:
    colours = [_AGENT_COLOURS.get(kind, "#777777") for kind in kinds]
    return list(np.where(is_sdc, "#e8590c", colours).tolist())


def outlines(position: np.ndarray, heading: np.ndarray, size: np.ndarray) -> np.ndarray:
    """[..., 5, 2]: boxes that come to a point at the front."""
    shape = np.array([-1 - 1j, 0.7 - 1j, 1, 0.7 + 1j, -1 + 1j]) / 2
    corners = shape.real * size[..., :1] + 1j * shape.imag * size[..., 1:2]
    corners = corners * np.exp(1j * heading[..., None])
    return position[..., None, :] + np.stack([corners.real, corners.imag], axis=-1)
