"""A few hundred Waymo scenes, on a laptop.

wmdistill train --experiment=womd_small --data=data/womd --workdir=runs/womd

On 2 CPU cores: 9 minutes and 3 GB. The clone fails 19.9% of drives, and the student 6.0%.
"""

from wmdistill.training.experiment import DataConfig, Experiment

CONFIG = Experiment(
    # So few logs have hardly any fast bends, which the generated scenes supply.
    data=DataConfig(
        generated_train=150, generated_roads="bends", generated_share=0.15, resident_scenes=768
    ),
)
