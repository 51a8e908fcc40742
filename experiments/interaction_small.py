"""A few hours of INTERACTION's junctions, roundabouts and merges, on a laptop.

wmdistill train --experiment=interaction_small --data=data/interaction --workdir=runs/interaction
"""

from wmdistill.training.experiment import DataConfig, Experiment

CONFIG = Experiment(
    # The recordings have no fast roads, which the generated scenes supply.
    data=DataConfig(generated_train=200, generated_share=0.15, pool_scenes=2560),
)
