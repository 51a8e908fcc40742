"""Driving policies, distilled on-policy from a goal-conditioned world model."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wmdistill.api import evaluate, evaluate_lanes, harden, simulate, stress, train
    from wmdistill.data.loading import load_scenes
    from wmdistill.data.submissions import Rollouts
    from wmdistill.errors import InputError
    from wmdistill.evaluation.realism.scoring import score, score_scene
    from wmdistill.evaluation.sim_agents import simulate_rollouts
    from wmdistill.evaluation.simulation import simulate_scene
    from wmdistill.generation.costs import Collision, Effort, Goal, OnRoad, Speed, Tracking
    from wmdistill.generation.guidance import GuidanceConfig
    from wmdistill.generation.jobs import attack, generate
    from wmdistill.generation.pursuit import Pursuit
    from wmdistill.generation.scenes import generate_scenes
    from wmdistill.models.diffusion.drafts import Draft
    from wmdistill.models.exports import load_diffusion, load_policy, load_traffic, load_world_model
    from wmdistill.models.portable import raw_inputs, to_stablehlo
    from wmdistill.nn.encoder import NetworkConfig
    from wmdistill.scene.building import make_scene
    from wmdistill.scene.map_builder import MapBuilder
    from wmdistill.scene.scene import AgentKind, FeatureKind, Scene, Signals, SignalState
    from wmdistill.sim.observation import Observation, observe_scene
    from wmdistill.sim.protocols import PLAN_STEPS, Anchor, Plan, Policy, Target, Teacher, Traffic
    from wmdistill.sim.vehicle import Action
    from wmdistill.training.experiment import Experiment, load_experiment

__all__ = [
    "PLAN_STEPS",
    "Action",
    "AgentKind",
    "Anchor",
    "Collision",
    "Draft",
    "Effort",
    "Experiment",
    "FeatureKind",
    "Goal",
    "GuidanceConfig",
    "InputError",
    "MapBuilder",
    "NetworkConfig",
    "Observation",
    "OnRoad",
    "Plan",
    "Policy",
    "Pursuit",
    "Rollouts",
    "Scene",
    "SignalState",
    "Signals",
    "Speed",
    "Target",
    "Teacher",
    "Tracking",
    "Traffic",
    "attack",
    "evaluate",
    "evaluate_lanes",
    "generate",
    "generate_scenes",
    "harden",
    "load_diffusion",
    "load_experiment",
    "load_policy",
    "load_scenes",
    "load_traffic",
    "load_world_model",
    "make_scene",
    "observe_scene",
    "raw_inputs",
    "score",
    "score_scene",
    "simulate",
    "simulate_rollouts",
    "simulate_scene",
    "stress",
    "to_stablehlo",
    "train",
]
# Searched in this order, the lightest first, and only on use: `--help` need not wait for JAX.
_HOMES = (
    "errors",
    "scene.scene",
    "scene.building",
    "sim.vehicle",
    "sim.observation",
    "sim.protocols",
    "data.loading",
    "evaluation.realism.scoring",
    "models.portable",
    "models.exports",
    "evaluation.sim_agents",
    "evaluation.simulation",
    "generation.costs",
    "generation.scenes",
    "generation.jobs",
    "api",
)


def __getattr__(name: str) -> Any:
    for home in _HOMES if name in __all__ else ():
        if hasattr(module := importlib.import_module(f"wmdistill.{home}"), name):
            return getattr(module, name)
    raise AttributeError(f"module 'wmdistill' has no attribute '{name}'")
