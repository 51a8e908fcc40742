"""The diffusion model by the published recipe, on all of Waymo's training split.

wmdistill train --experiment=diffusion_full --data=data/womd --workdir=runs/diffusion_full

Not run. Its authors use 8 GPUs. docs/diffusion.md lists where this differs from their model.
"""

from wmdistill.models.diffusion.network import DiffusionNetworkConfig
from wmdistill.sharding import MachineConfig
from wmdistill.training.diffusion_fitting import DiffusionConfig
from wmdistill.training.experiment import DataConfig, Experiment
from wmdistill.training.step import OptimiserConfig

_BATCH, _EPOCHS = 16, 16

CONFIG = Experiment(
    job="diffusion",
    data=DataConfig(max_tuning_scenes=256, pool_scenes=2048, shards=8, examples_per_scene=8),
    diffusion=DiffusionConfig(
        network=DiffusionNetworkConfig(
            width=256,
            heads=8,
            head_width=32,
            relation_width=256,
            frequencies=64,
            road_layers=6,
            agent_neighbours=32,
            map_neighbours=64,
            dtype="bfloat16",
            encoder_layers=6,
            denoiser_layers=2,
            predictor_layers=4,
            schedule="cosine",
            sampler="ddpm",
            sampler_steps=50,
        ),
        optimiser=OptimiserConfig(
            _EPOCHS * 487_000 // _BATCH, _BATCH, 2e-4, 0.01, gradient_clip=1.0, schedule="stepped"
        ),
        anchor_scenes=10_000,
        agents=32,
        pieces=2048,
        mirrored=0.0,
        predicted_agents=32,
    ),
    checkpoints=_EPOCHS,
    machine=MachineConfig(index_workers=48),
)
