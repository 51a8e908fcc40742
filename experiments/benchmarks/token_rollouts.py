"""Times 32 rollouts of each scene of a split, at the token model's tiny size. See docs/results.md.

wmdistill prepare --input=samples/womd_scenario --split=validation --output=data/samples
JAX_NUM_CPU_DEVICES=2 python -m wmdistill.experiments.benchmarks.token_rollouts --data=data/samples

The weights are random, which changes nothing in the work.
"""

import time

import jax
from absl import app, flags

from wmdistill import load_scenes, simulate_rollouts
from wmdistill.models.tokens.model import TokenModel, initial_params
from wmdistill.models.tokens.network import TINY
from wmdistill.models.tokens.vocabulary import build_vocabulary
from wmdistill.scene.scene import PRESENT

_DATA = flags.DEFINE_string("data", None, "A prepared data set.", required=True)
_SPLIT = flags.DEFINE_string("split", "validation", "Which of its splits.")


def main(_: list[str]) -> None:
    scenes = list(load_scenes(_DATA.value, _SPLIT.value))
    vocabulary = build_vocabulary((scene.tracks for scene in scenes), TINY.tokens, 0.05, 0)
    model = TokenModel(initial_params(TINY, vocabulary, jax.random.key(0)), TINY)
    for scene in scenes:
        for run in ("with compilation", "compiled"):
            wall, cpu = time.perf_counter(), time.process_time()
            list(simulate_rollouts([scene], model))
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            agents = scene.tracks.valid[:, PRESENT].sum()
            print(f"{scene.id}, {agents} agents, {run}: {wall:.1f} s, {cpu:.1f} CPU s", flush=True)


if __name__ == "__main__":
    app.run(main)
