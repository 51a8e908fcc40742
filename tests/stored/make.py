"""Writes a tiny data set, workdir and exports from generated scenes, for tests/test_stored.py.

python -m tests.stored.make tests/stored/2

Run it when a format changes. The earlier folders stay as they are.
"""

import json
import shutil
import sys
from pathlib import Path

import wmdistill
from wmdistill.data.dataset import ShardWriter, assemble
from wmdistill.data.generated.scenes import GeneratedScenes
from wmdistill.scene.episodes import is_episode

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
    for note in folder.rglob("commit_success.txt"):
        note.write_text("")  # Orbax notes the path here, and never reads it.


if __name__ == "__main__":
    make(Path(sys.argv[1]))
