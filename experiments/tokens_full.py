"""The token model at its tiny size (7M), by the published recipe, on all of Waymo's training split.

wmdistill train --experiment=tokens_full --data=data/womd --workdir=runs/tokens_full

Not run. The recipe takes a few days on 8 A100s, and its authors score 0.7846. docs/tokens.md lists
where this differs from it.
"""

from wmdistill.models.tokens.network import TINY
from wmdistill.sharding import MachineConfig
from wmdistill.training.experiment import DataConfig, Experiment, TokensConfig
from wmdistill.training.step import OptimiserConfig
from wmdistill.training.token_fitting import ClipConfig, TokenStageConfig

_BATCH = 80
_EPOCH = 487_000 // _BATCH
_CLIP = ClipConfig(agents=64, tokens=16, pieces=4096, mirrored=0.0)


def _optimiser(epochs: int, rate: float) -> OptimiserConfig:
    return OptimiserConfig(epochs * _EPOCH, _BATCH, rate, weight_decay=0.01, gradient_clip=0.5)


CONFIG = Experiment(
    job="tokens",
    data=DataConfig(max_tuning_scenes=1024, pool_scenes=2048, shards=8, examples_per_scene=8),
    tokens=TokensConfig(
        network=TINY,
        cloning=TokenStageConfig(_optimiser(32, 5e-4), _CLIP, label_smoothing=0.1),
        fine_tuning=TokenStageConfig(_optimiser(10, 5e-5), _CLIP, closest_among=32),
    ),
    checkpoints=16,
    machine=MachineConfig(index_workers=48),
)
