"""A diffusion model of 329,000 parameters, on a few hundred Waymo scenes.

wmdistill train --experiment=diffusion_small --data=data/womd --workdir=runs/diffusion

On 2 CPU cores: 23 minutes and 3.5 GB. Its realism is 0.673.
"""

from wmdistill.models.diffusion.network import DiffusionNetworkConfig
from wmdistill.training.diffusion_fitting import DiffusionConfig
from wmdistill.training.experiment import DataConfig, Experiment
from wmdistill.training.step import OptimiserConfig

CONFIG = Experiment(
    job="diffusion",
    data=DataConfig(examples_per_scene=100),
    diffusion=DiffusionConfig(
        network=DiffusionNetworkConfig(
            frequencies=0, road_layers=0, denoiser_layers=1, modes=32, dropout=0.0, plan_seconds=4
        ),
        optimiser=OptimiserConfig(7000, 16, 3e-3, weight_decay=0.1, gradient_clip=1.0),
        agents=6,
        pieces=384,
        start_spread=30,
        predicted_agents=1,
        predictor_weight=0.25,
    ),
    checkpoints=2,
)
