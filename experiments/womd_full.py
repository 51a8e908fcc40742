"""All of Waymo's training split (487,000 scenes), on 8 accelerators.

wmdistill train --experiment=womd_full --data=data/womd --workdir=runs/womd_full

Compiled for 8 and for 64 devices (docs/clusters.md), but not run: the settings are womd_small's,
scaled up, and are not tuned. Each stage sees every scene once or twice.
"""

from dataclasses import replace

from wmdistill.nn.encoder import NetworkConfig
from wmdistill.sharding import MachineConfig
from wmdistill.training.experiment import DataConfig, Experiment, ModelConfig
from wmdistill.training.step import OptimiserConfig

_MODEL = ModelConfig(
    NetworkConfig(
        width=768, blocks=6, expansion=2, agent_width=128, map_width=64, heads=8, dtype="bfloat16"
    ),
    OptimiserConfig(steps=250_000, batch_size=8192, learning_rate=6e-4),
)

CONFIG = Experiment(
    data=DataConfig(max_tuning_scenes=2048, pool_scenes=8192, shards=64, examples_per_scene=4000),
    world_model=_MODEL,
    policy=replace(_MODEL, loss=Experiment.policy.loss),
    checkpoints=20,
    tuning_repeats=1,
    machine=MachineConfig(fsdp=4, index_workers=48),
)
