"""The whole job on generated scenes.

wmdistill train --experiment=demo --workdir=runs/demo

On 2 CPU cores: about 5 minutes. With seeds 0, 1 and 2, the clone fails 1.9%, 1.1% and 2.5% of
drives, and the student 2.5%, 0.8% and 0.5%: these scenes are too easy for that to rank them.
`evaluate --suite=lanes` does. Of its 44 cases the clone passes 1, 0 and 1, and the student 43, 42
and 44.
"""

from dataclasses import replace

from wmdistill.nn.encoder import NetworkConfig
from wmdistill.training.experiment import DataConfig, Experiment, ModelConfig
from wmdistill.training.step import OptimiserConfig

_NETWORK = NetworkConfig(width=128, agent_width=32, map_width=16)

CONFIG = Experiment(
    data=DataConfig(generated_train=200, generated_validation=60),
    world_model=ModelConfig(_NETWORK, OptimiserConfig(4000, 128, 3e-3)),
    policy=replace(Experiment.policy, network=_NETWORK, optimiser=OptimiserConfig(2500, 128, 3e-3)),
    checkpoints=2,
    tuning_repeats=1,
)
