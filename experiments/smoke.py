"""Every stage, at a size that only shows that the installation works.

wmdistill train --experiment=smoke --workdir=runs/smoke

On 2 CPU cores: about a minute, nearly all of it compilation.
"""

from wmdistill.nn.encoder import NetworkConfig
from wmdistill.training.distillation import DistillationConfig
from wmdistill.training.experiment import DataConfig, Experiment, ModelConfig
from wmdistill.training.step import OptimiserConfig

_TINY = ModelConfig(
    NetworkConfig(width=32, blocks=1, agent_width=16, map_width=16, heads=2),
    OptimiserConfig(steps=200, batch_size=32, learning_rate=5e-3),
)

CONFIG = Experiment(
    data=DataConfig(generated_train=20, generated_validation=5, resident_scenes=64, pool_scenes=32),
    world_model=_TINY,
    policy=_TINY,
    distillation=DistillationConfig(rollout_steps=20),
    checkpoints=2,
    tuning_repeats=0,
    shown_episodes=0,
)
