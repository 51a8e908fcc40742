"""A few hours of INTERACTION's junctions, roundabouts and merges, on a laptop.

wmdistill train --experiment=interaction_small --data=data/interaction --workdir=runs/interaction

On one CPU core: 14 minutes and 3 GB. The clone fails 19.9% of drives, and the student 3.4%.
"""

from wmdistill.training.cloning import CloningConfig
from wmdistill.training.experiment import DataConfig, Experiment, ModelConfig
from wmdistill.training.objective import LossConfig
from wmdistill.training.step import OptimiserConfig

CONFIG = Experiment(
    # The recordings have no fast roads, which the generated scenes supply.
    data=DataConfig(
        generated_train=150,
        generated_roads="bends",
        generated_share=0.15,
        max_tuning_scenes=256,
        resident_scenes=2560,
    ),
    # These tracks were smoothed. Hypotheses that lie closer together drive as gently as they do.
    policy=ModelConfig(optimiser=OptimiserConfig(steps=5000), loss=LossConfig(relaxation=0.77)),
    # On smooth tracks a clone learns to repeat its own yaw rate, unless that is noised.
    cloning=CloningConfig(rate_noise=1.0),
)
