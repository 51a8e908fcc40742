"""All of Waymo's training split, on accelerators.

wmdistill train --experiment=womd_full --data=data/womd --workdir=runs/womd_full

Not run at this size: the settings are womd_small's, scaled up, and are not tuned.
"""

from dataclasses import replace

from wmdistill.nn.encoder import NetworkConfig
from wmdistill.training.experiment import DataConfig, Experiment, ModelConfig
from wmdistill.training.step import OptimiserConfig

_MODEL = ModelConfig(
    NetworkConfig(width=512, blocks=4, expansion=2, agent_width=128, map_width=64, heads=8),
    OptimiserConfig(steps=200_000, batch_size=4096, learning_rate=1e-3),
)

CONFIG = Experiment(
    data=DataConfig(max_tuning_scenes=2048, pool_scenes=4096),
    world_model=_MODEL,
    policy=replace(_MODEL, loss=Experiment.policy.loss),
    checkpoints=20,
    tuning_repeats=1,
)
