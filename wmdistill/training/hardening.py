"""Closes the loop: attack the student, distil on the scenes that it failed, and attack it again."""

import dataclasses
from typing import Any

from wmdistill import files, settings
from wmdistill.data.loading import Data, open_data
from wmdistill.errors import InputError
from wmdistill.generation.adversarial import attack_scenes, write_attacks
from wmdistill.models.diffusion.model import DiffusionModel
from wmdistill.models.exports import fingerprint, load_policy
from wmdistill.models.student import Student
from wmdistill.models.world_model import WorldModel
from wmdistill.progress import notify
from wmdistill.training.experiment import Experiment
from wmdistill.training.feed import hold_out
from wmdistill.training.pipeline import fixed_settings, run_experiment
from wmdistill.training.stages import exported
from wmdistill.training.workdir import Workdir


def run_hardening(
    config: Experiment,
    directory: files.PathLike,
    data: Data,
    models: tuple[DiffusionModel, WorldModel, Student],
    seed: int = 0,
) -> dict[str, Any]:
    """Runs what the workdir still lacks, and returns what it writes to metrics.json."""
    settings.check(config)
    if config.job != "distillation":
        raise InputError(f"hardening needs a distillation's settings, and job is {config.job}")
    # Learned traffic would take the pursuer over, and make it behave.
    replayed = dataclasses.replace(config.distillation, traffic="log")
    config = dataclasses.replace(config, distillation=replayed, baselines="none")
    (model, teacher, first), room = models, files.local(directory)
    logs, judged, workdir = (
        data.split("train"),
        data.split("validation"),
        Workdir(files.locate(room)),
    )
    identity = fixed_settings(config) | {"seed": seed, "data": [data.fingerprint]}
    identity["hardens"] = [fingerprint(model), fingerprint(teacher), fingerprint(first)]
    workdir.check(identity)
    if workdir.has_export("student") and (finished := workdir.finished()):
        return finished
    trained_on, _ = hold_out(len(logs), config.data.tuning_share, config.data.max_tuning_scenes)
    student, hard = first, list[Data]()
    share, passed = config.hardening.share, config.hardening.passed
    with workdir.claimed(identity):
        for number in range(1, config.hardening.rounds + 1):
            folder = room / f"round_{number}"
            if not (folder / "scenes" / files.MANIFEST).exists():
                notify(f"Round {number}: attacking the student in the training scenes.")
                attacks = attack_scenes(model, student, logs, trained_on, seed + number, passed)
                if not write_attacks(attacks, "train", folder / "scenes")["hard_scenes"]:
                    notify("No attack made it fail where it could have survived.")
                    break
            hard.append(open_data(folder / "scenes"))
            weights = [1 - share] + [share / len(hard)] * len(hard)
            run_experiment(config, folder / "run", [data, *hard], weights, seed, [teacher, student])
            student = load_policy(folder / "run" / "export" / "student")
        exported(workdir, "student", seed, student)
        notify("Attacking the first and the last student in the validation scenes.")
        return workdir.write_metrics(
            {
                name: write_attacks(attack_scenes(model, policy, judged, seed=seed), "", None)
                for name, policy in (("before", first), ("after", student))
            }
        )
