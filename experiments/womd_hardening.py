"""Hardens the student of `womd_small` against the pursuers of `diffusion_small`.

wmdistill harden --experiment=womd_hardening --data=data/womd --workdir=runs/hard \\
  --model=runs/diffusion/export/diffusion \\
  --teacher=runs/womd/export/world_model --policy=runs/womd/export/student

On 2 CPU cores: 25 minutes. Failures under attack fall from 26.9% to 20.8%.
"""

from wmdistill.training.distillation import DistillationConfig
from wmdistill.training.experiment import DataConfig, Experiment, HardeningConfig, ModelConfig
from wmdistill.training.objective import LossConfig
from wmdistill.training.refinement import RefinementConfig
from wmdistill.training.step import OptimiserConfig

CONFIG = Experiment(
    data=DataConfig(
        generated_train=150, generated_roads="bends", generated_share=0.1, examples_per_scene=150
    ),
    policy=ModelConfig(
        optimiser=OptimiserConfig(steps=2000, learning_rate=1e-3), loss=LossConfig(relaxation=0.5)
    ),
    distillation=DistillationConfig(
        refinement=RefinementConfig(agent_margin=1.5, headway=0.25, surge=1.0, swerve=0.8)
    ),
    hardening=HardeningConfig(rounds=3),
    checkpoints=1,
    tuning_repeats=0,
)
