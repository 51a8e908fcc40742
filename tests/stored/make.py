"""Writes a tiny data set, workdir and exports from generated scenes, for tests/test_stored.py.

python -m tests.stored.make tests/stored/2

Run it when a format changes. The earlier folders stay as they are.
"""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np

import wmdistill
from tests.helpers import MICRO, TIMES, diffusion_model, scene_of, token_model, track
from wmdistill.data.dataset import ShardWriter, assemble
from wmdistill.data.generated.scenes import GeneratedScenes
from wmdistill.data.writing import write_scenes
from wmdistill.evaluation.stress.manifest import manifest_content, mine, read_manifest
from wmdistill.files import write_json
from wmdistill.models.diffusion.situation import Situation
from wmdistill.models.exports import save_export
from wmdistill.models.tokens.frames import history_frames
from wmdistill.models.tokens.sequences import Clip
from wmdistill.scene.episodes import is_episode
from wmdistill.scene.pool import index_scene, join_scenes
from wmdistill.sharding import compiler_options

_NETWORK = {"width": 4, "blocks": 1, "agent_width": 2, "map_width": 2, "heads": 1, "hypotheses": 2}
_OVERRIDES = {
    **{f"{m}.network.{n}": v for m in ("world_model", "policy") for n, v in _NETWORK.items()},
    "world_model.optimiser.steps": 10,
    "policy.optimiser.steps": 40,
    "distillation.traffic": "log",
    "baselines": "none",
}


def readings(folder):
    """What must still be read from it."""
    found = {}
    for split in ("train", "validation"):
        for scene in wmdistill.load_scenes(folder / "data", split):
            parts = scene.origin, scene.times, *scene.tracks, *scene.road_map, *scene.signals
            found[scene.id] = [float(abs(part.astype(float)).sum()) for part in parts]
    seen = wmdistill.observe_scene(scene, scene.tracks.id[is_episode(scene.tracks)][0])
    action = wmdistill.load_policy(folder / "run" / "export" / "student")(seen)
    return found | {"action": [float(part) for part in action]}


def token_readings(folder):
    """An export's first logits in the stored scene, and the pairs of a manifest."""
    scenes = wmdistill.load_scenes(folder / "data", "validation")

    def logits(model, pool):
        clip = Clip.of(pool, 0, np.int32(10), scenes[0].tracks.valid[:, 10].argmax(), 4, 1, 64)
        return model.whole(clip.street, history_frames(clip.history), clip.signals)[0][1]

    compiled = jax.jit(logits, compiler_options=compiler_options(brief=True))
    pool = join_scenes([index_scene(scenes[0], [])])
    return {
        "logits": compiled(wmdistill.load_traffic(folder / "tokens"), pool).tolist(),
        "actors": [pair.actor for pair in read_manifest(folder / "manifest.json", scenes)],
    }


def make_tokens(folder):
    config = replace(MICRO, tokens=8, width=4, head_width=2, relation_width=2, motion_layers=1)
    save_export(folder / "tokens", token_model(config))
    pairs = mine(wmdistill.load_scenes(folder / "data", "validation"))
    write_json(folder / "manifest.json", manifest_content(pairs))
    (folder / "token_readings.json").write_text(json.dumps(token_readings(folder)) + "\n")


def diffusion_readings(folder):
    """What an export makes of fixed noise in a stored hard scene, and what that scene remembers."""
    (scene,) = wmdistill.load_scenes(folder / "generated", "train")

    def denoised(model, pool):
        situation = Situation.in_log(pool, 0, np.int32(10), np.arange(2), 64)
        noisy = np.cos(np.arange(160, dtype=np.float32)).reshape(40, 2, 2)
        return model.denoise(model.encode(situation), noisy, np.float32(0.5))[::8]

    compiled = jax.jit(denoised, compiler_options=compiler_options(brief=True))
    pool = join_scenes([index_scene(scene, [])])
    controls = compiled(wmdistill.load_diffusion(folder / "diffusion"), pool).tolist()
    return controls, [scene.source, list(scene.subjects)]


def make_diffusion(folder):
    save_export(folder / "diffusion", diffusion_model(0.5))
    scene = scene_of(track(30 + 10 * TIMES), track(45 + 8 * TIMES, 3.5))
    write_scenes(folder / "generated", [("train", scene._replace(source="log", subjects=(1,)))])
    (folder / "diffusion_readings.json").write_text(json.dumps(diffusion_readings(folder)) + "\n")


def make(folder):
    folder.mkdir()
    scenes, shards = GeneratedScenes(3, seed=5), {}
    for split, own in (("train", [0, 1]), ("validation", [2])):
        writer = ShardWriter(folder / split)
        for position in own:
            writer.add(scenes[position])
        writer.close()
        shards[split] = [(folder / split, len(own))]
    assemble(folder / "data", shards, {"fingerprint": "stored"})
    wmdistill.train("smoke", folder / "run", folder / "data", overrides=_OVERRIDES)
    (folder / "readings.json").write_text(json.dumps(readings(folder)) + "\n")
    # What is left is a run that was stopped halfway through its last stage, and exports.
    for spare in ("tensorboard", "checkpoints/student/40"):
        shutil.rmtree(folder / "run" / spare)
    for spare in (".lock", "metrics.json"):
        (folder / "run" / spare).unlink()
    make_tokens(folder)
    make_diffusion(folder)
    for note in folder.rglob("commit_success.txt"):
        note.write_text("")  # Orbax notes the path here, and never reads it.


if __name__ == "__main__":
    make(Path(sys.argv[1]))
