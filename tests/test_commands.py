import json
import subprocess
import sys

import jax
import numpy as np
import pytest

from tests.helpers import EXAMPLE, STORED, WITHOUT_TFDS
from wmdistill import settings, sharding
from wmdistill.cli.main import COMMANDS
from wmdistill.training import speed
from wmdistill.training.experiment import load_experiment, named_experiments
from wmdistill.training.flops import matrix_flops


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("prepare --input=absent --output=out", "absent does not exist"),
        ("prepare --input=. --output=out", "holds no TFRecord"),
        ("prepare --inptu=. --output=out", "inptu"),
        ("prepare --input=.", "--output"),
        ("train --experiment=smok --workdir=out", "--experiment=smok"),
        ("train --experiment=smoke --workdir=out --data=absent", "absent does not exist"),
        ("train --experiment=smoke --workdir=out --seed=x", "--seed"),
        ("train --experiment=smoke --workdir=out --config.polcy.optimiser.steps=5", "did you mean"),
        ("train --experiment=smoke --workdir=out --config.policy.optimiser.steps=0", "at least 1"),
        ("train --experiment=smoke --workdir=out --config.baselines=all", "expected one of"),
        ("train --experiment=smoke --workdir=out --init_from=absent", "absent does not exist"),
        ("train --experiment=smoke --workdir=out --data_weights=1", "--data_weights"),
        ("train --experiment=smoke --workdir=out --processes=2", "--coordinator"),
        ("train --experiment=smoke --workdir=out --config.machine.fsdp=7", "must divide"),
        ("train --experiment=smoke --workdir=out --config.policy.network.remat=2", "true or false"),
        ("train --experiment=smoke --workdir=s3://bucket/out", "on a disk"),
        ("prepare --input=. --output=gs://bucket/out", "on a disk"),
        ("export --workdir=absent --output=out", "absent does not exist"),
        ("evaluate --policy=absent --output=out", "absent does not exist"),
        ("evaluate --policy=log --traffic=imd --output=out", "--traffic=imd"),
        ("evaluate --policy=log --split=dev --output=out", "no split 'dev'"),
        ("evaluate --policy=log --suite=lanes --output=out", "--policy=log"),
        ("study --name=drift --data=logs --workdir=out", "--data"),
        ("simulate --traffic=imd --output=out", "--traffic=imd"),
        ("score --scenarios=. --submission=absent --output=out", "absent does not exist"),
        ("score --scenarios=. --submission=. --output=out", "no submission shards"),
        ("bench --data=absent --output=out", "absent does not exist"),
        ("render --scene=absent --split=validation --output=out.jpg", "out.jpg"),
    ],
)
def test_a_mistake_gives_one_message_and_no_output(refusal, monkeypatch, tmp_path, line, named):
    monkeypatch.chdir(tmp_path)
    assert named in refusal(*line.split())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(command, name):
    status, text, _ = command(name, "--help")
    assert status == 0
    assert f"wmdistill {name} --" in text


@pytest.mark.parametrize("name", named_experiments())
def test_named_experiments_are_sound_and_open_with_their_command(name):
    settings.check(load_experiment(name))
    text = named_experiments()[name].read_text()
    assert any(f"wmdistill {own} --experiment={name} " in text for own in ("train", "harden"))


def python(program, *arguments):
    return subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, text=True
    )


def test_a_missing_extra_gives_the_command_that_installs_it(tmp_path):
    program = (
        "import sys; sys.modules['shapely'] = None; from wmdistill.cli.main import main; main()"
    )
    result = python(program, "prepare", f"--input={EXAMPLE}", f"--output={tmp_path}/data")
    assert result.returncode == 1
    assert result.stderr.endswith("pip install '.[tables]'\n")


def test_a_local_run_opens_no_connection_and_imports_no_tensorflow(tmp_path):
    program = f"""
import sys
def guard(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        print("network:", arguments)
        raise OSError("no network")
sys.addaudithook(guard)
from wmdistill.cli.main import run
assert run(["prepare", "--input={EXAMPLE}", "--output={tmp_path}/data"]) == 0
assert run(["evaluate", "--policy=log", "--data={tmp_path}/data", "--output={tmp_path}/out"]) == 0
assert "tensorflow" not in sys.modules
"""
    result = python(program)
    assert result.returncode == 0, result.stderr
    assert "network:" not in result.stdout


def test_bench_writes_every_figure_without_tfds_or_grain(tmp_path):
    result = python(
        WITHOUT_TFDS,
        "bench",
        "--experiment=smoke",
        "--seconds=0",
        f"--output={tmp_path}/speeds.json",
    )
    assert result.returncode == 0, result.stderr
    figures = json.loads((tmp_path / "speeds.json").read_text())
    rates = (
        "sim_steps_per_s",
        "distill_steps_per_s",
        "distill_world_steps_per_s",
        "simulate_steps_per_s",
        "score_scenes_per_s",
    )
    assert all(figures[name] > 0 for name in ("matmul_gflops", *rates))
    assert {"distill_matmul_share", "clone_matmul_share", "fit_matmul_share"} <= set(figures)


def test_bench_can_time_training_alone(command, monkeypatch, tmp_path):
    """The stages' timing is stood in for: the test above runs it."""
    monkeypatch.setattr(speed._Bench, "training", lambda _, name, *rest: {name: 1})
    flags = {"experiment": "smoke", "data": STORED / "data", "seconds": 0}
    assert command("bench", "--training_only", output=tmp_path / "out.json", **flags)[0] == 0
    figures = json.loads((tmp_path / "out.json").read_text())
    assert {"distill", "distill_world", "clone", "fit", "matmul_gflops"} <= set(figures)
    assert "sim_steps_per_s" not in figures


def test_matrix_flops_counts_each_pass_and_device_and_no_dead_code():
    def share(right, left):
        left @ right @ right  # Nothing uses this.
        return jax.lax.scan(lambda rows, _: (rows @ right, None), left, length=5)[0]

    program = sharding.map_batch(share, sharding.local_mesh(), shared=1)
    assert matrix_flops(program.trace(np.eye(3), np.ones((8, 3)))) == 5 * 2 * 8 * 3 * 3
