"""What the launchers print. An awkward argument must arrive as it was given."""

import json
import os
import shlex
import subprocess
import sys

import kubernetes_validate
import pytest
import yaml

from tests.helpers import ROOT
from tests.processes import free_port

AWKWARD = """--workdir=a b;'c' "d" $(touch e) `f` $HOME"""
JOB = ["train", "--experiment=smoke", AWKWARD]


def launch(name, *options, job=JOB, **environment):
    line = [ROOT / "launch" / f"{name}.sh", *options, "--", *job]
    return subprocess.run(line, capture_output=True, text=True, env=os.environ | environment)


def printed(name, *options):
    result = launch(name, "--print", *options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_local_names_each_process_and_its_gpus():
    lines = [shlex.split(line) for line in printed("local", "--gpus=2").splitlines()]
    assert [line[-1] for line in lines] == ["--process=0", "--process=1"]
    assert "JAX_LOCAL_DEVICE_IDS=2,3" in lines[1]
    assert AWKWARD in lines[1]


def test_local_passes_on_a_refusal_from_every_process():
    job = ["train", "--experiment=absent", "--workdir=out"]
    result = launch("local", f"--port={free_port()}", job=job, PYTHON=sys.executable)
    assert result.returncode == 1
    assert result.stderr.count("--experiment=absent is neither") == 2


@pytest.mark.parametrize(("signalled", "requeued"), [(True, True), (False, False)])
def test_the_slurm_script_requeues_only_when_time_runs_out(tmp_path, signalled, requeued):
    """With stand-ins for Slurm's commands."""
    warning = "kill -USR1 $PPID; until [ -e scancel.txt ]; do sleep 0.05; done" if signalled else ""
    for name, rest in (("srun", f"{warning}\nexit 143"), ("scancel", ""), ("scontrol", "")):
        (tmp_path / name).write_text(f'#!/bin/sh\nprintf "%s\\n" "$@" > {name}.txt\n{rest}')
        (tmp_path / name).chmod(0o755)
    script = printed("slurm", "--nodes=2")
    assert "#SBATCH --requeue" in script
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "7"}
    assert subprocess.run(["bash", "-c", script], cwd=tmp_path, env=environment).returncode == 143
    assert (tmp_path / "srun.txt").read_text().splitlines()[-2:] == [AWKWARD, "--distributed"]
    assert (tmp_path / "scontrol.txt").exists() == requeued


def test_tpu_quotes_the_command_for_the_workers_shell():
    line = shlex.split(printed("tpu", "--name=pod", "--zone=us-east5-a"))
    assert "--worker=all" in line
    assert shlex.split(line[-1].removeprefix("--command="))[-4:] == [*JOB, "--distributed"]


def test_the_gke_manifest_fits_the_kubernetes_schema():
    service, job = yaml.safe_load_all(printed("gke", "--image=repo/image:1", "--nodes=4"))
    for manifest in (service, job):
        kubernetes_validate.validate(manifest, "1.33", strict=True)
    arguments = job["spec"]["template"]["spec"]["containers"][0]["args"]
    assert arguments[2] == AWKWARD.replace("$", "$$")
    assert "--processes=4" in json.dumps(arguments)


@pytest.mark.parametrize(
    ("name", "option"), [("local", "--procs=2"), ("slurm", "--nodes=x"), ("gke", "--name=a")]
)
def test_a_mistaken_option_is_refused(name, option):
    result = launch(name, "--print", option)
    assert result.returncode == 2
    assert not result.stdout
