"""A token model of 0.6M parameters, on a few hundred Waymo scenes: cloning, then CAT-K.

wmdistill train --experiment=tokens_small --data=data/womd --workdir=runs/tokens

On 2 CPU cores: 25 minutes and 4.3 GB. Its realism is 0.737, where IDM has 0.716.
"""

from wmdistill.models.tokens.network import TokenNetworkConfig
from wmdistill.sharding import MachineConfig
from wmdistill.training.experiment import DataConfig, Experiment, TokensConfig
from wmdistill.training.step import OptimiserConfig
from wmdistill.training.token_fitting import ClipConfig, TokenStageConfig

CONFIG = Experiment(
    job="tokens",
    data=DataConfig(examples_per_scene=20),
    tokens=TokensConfig(
        network=TokenNetworkConfig(
            tokens=1024,
            frequencies=0,
            road_layers=1,
            road_neighbours=6,
            motion_layers=3,
            top_k=16,
            temperature=0.8,
        ),
        disk_radius=0.07,
        cloning=TokenStageConfig(
            OptimiserConfig(5000, 16, 5e-3, weight_decay=0.1, gradient_clip=1.0),
            ClipConfig(agents=10, tokens=8, pieces=384),
            nudged=0.7,
        ),
        fine_tuning=TokenStageConfig(
            OptimiserConfig(300, 8, 3e-4, weight_decay=0.1, gradient_clip=1.0),
            ClipConfig(agents=16, tokens=16, pieces=1024),
            closest_among=32,
            nudged=0.5,
        ),
    ),
    checkpoints=1,
    machine=MachineConfig(micro_batches=2),  # What fits a CPU's cache is faster.
)
