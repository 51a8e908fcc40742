"""All settings of a run, and the files that name them."""

import dataclasses
import importlib.resources
import math
from pathlib import Path
from typing import Any, Literal

from wmdistill.data.generated.drivers import DriverHabits
from wmdistill.data.indexing import POOL_SCENES
from wmdistill.data.loading import GENERATED_SCENES
from wmdistill.errors import InputError
from wmdistill.evaluation.replays import SHOWN
from wmdistill.models.tokens.network import NANO, TokenNetworkConfig
from wmdistill.nn.encoder import NetworkConfig
from wmdistill.settings import bounded, run_file
from wmdistill.sharding import MachineConfig
from wmdistill.training.cloning import CloningConfig
from wmdistill.training.diffusion_fitting import DiffusionConfig
from wmdistill.training.distillation import DistillationConfig
from wmdistill.training.objective import LossConfig
from wmdistill.training.step import OptimiserConfig
from wmdistill.training.token_fitting import TokenStageConfig
from wmdistill.training.world_fitting import FittingConfig


@dataclasses.dataclass(frozen=True)
class DataConfig:
    generated_train: int = bounded(GENERATED_SCENES[0], 1)  # For a run that is given no data.
    generated_validation: int = bounded(GENERATED_SCENES[1], 1)
    generated_drivers: DriverHabits = DriverHabits()
    generated_roads: Literal["all", "bends"] = "all"
    generated_share: float = bounded(0.0, 0, 0.9)  # Of the examples, beside the data that is given.
    tuning_share: float = bounded(0.1, 0, 0.5)  # Of the training scenes, held out
    max_tuning_scenes: int = 64  # up to this many of each data set.
    resident_scenes: int = 512  # Up to this many stay on every device, and more are streamed,
    pool_scenes: int = bounded(POOL_SCENES, 1)  # this many at a time over all devices,
    shards: int = bounded(8, 1)  # in this many parts, for up to as many processes,
    examples_per_scene: int = bounded(750, 1)  # until each has given about this many examples.


@dataclasses.dataclass(frozen=True)
class ModelConfig:
    network: NetworkConfig = NetworkConfig()
    optimiser: OptimiserConfig = OptimiserConfig()
    loss: LossConfig = LossConfig()


@dataclasses.dataclass(frozen=True)
class TokensConfig:
    network: TokenNetworkConfig = NANO
    disk_radius: float = bounded(0.05, 0.001)  # m, within which motions become one token
    vocabulary_scenes: int = bounded(1000, 1)
    cloning: TokenStageConfig = TokenStageConfig(OptimiserConfig(6000, 8))
    fine_tuning: TokenStageConfig = TokenStageConfig(
        OptimiserConfig(500, 8, 2e-4), closest_among=32
    )


@dataclasses.dataclass(frozen=True)
class HardeningConfig:
    rounds: int = bounded(2, 1)  # Each attacks the student, and distils it further.
    share: float = bounded(0.5, 0.01, 0.99)  # Of the examples, from the scenes of all the attacks.
    passed: float = bounded(0.25, 0, 1)  # The share of the attacks it survives that are kept too.


@dataclasses.dataclass(frozen=True)
class Experiment:
    job: Literal["distillation", "tokens", "diffusion"] = "distillation"
    data: DataConfig = DataConfig()
    world_model: ModelConfig = ModelConfig()
    fitting: FittingConfig = FittingConfig()
    # The student's, and both baselines' too.
    policy: ModelConfig = ModelConfig(loss=LossConfig(relaxation=0.5))
    cloning: CloningConfig = CloningConfig(rate_noise=0.0)
    perturbation: CloningConfig = CloningConfig(displaced=0.75)
    distillation: DistillationConfig = DistillationConfig()
    baselines: Literal["both", "cloned", "none"] = "both"
    tokens: TokensConfig = TokensConfig()  # For the job of that name,
    diffusion: DiffusionConfig = DiffusionConfig()  # and for this one.
    hardening: HardeningConfig = HardeningConfig()  # For the command `harden`.
    checkpoints: int = bounded(5, 1)  # In each stage, evenly spaced. All are kept.
    tuning_repeats: int = 3  # Drives of each tuning episode; 0 takes the last checkpoint.
    shown_episodes: int = SHOWN  # The student's worst, in the report.
    machine: MachineConfig = MachineConfig()

    @property
    def common_batch(self) -> int:
        """The largest number that divides every stage's batch."""
        stages: dict[str, list[Any]] = {
            "distillation": [self.world_model, self.policy],
            "tokens": [self.tokens.cloning, self.tokens.fine_tuning],
            "diffusion": [self.diffusion],
        }
        return math.gcd(*(stage.optimiser.batch_size for stage in stages[self.job]))


def named_experiments() -> dict[str, Path]:
    folder = importlib.resources.files("wmdistill.experiments")
    paths = sorted(Path(str(entry)) for entry in folder.iterdir())
    return {path.stem: path for path in paths if path.suffix == ".py" and path.stem != "__init__"}


def load_experiment(name: str) -> Experiment:
    """A named experiment, or a Python file that sets `CONFIG`."""
    named = named_experiments()
    path = named.get(name, Path(name))
    if not path.is_file():
        raise InputError(f"--experiment={name} is neither a file nor one of: {', '.join(named)}")
    config = run_file(path).get("CONFIG")
    if not isinstance(config, Experiment):
        raise InputError(f"{path} must set CONFIG to an Experiment")
    return config
