"""Two processes with two devices each, and FSDP across them."""

import functools
import json
import shutil
import signal

import numpy as np
import pytest

import wmdistill
from tests import processes
from tests.helpers import assert_trees_close
from tests.processes import Job, outcome, steps_kept

# Collectives over loopback are slow, so there are few updates, and few arrays are sharded.
BRIEF = "--config.world_model.optimiser.steps=120", "--config.policy.optimiser.steps=80"
FSDP = *BRIEF, "--config.machine.fsdp=4", "--config.machine.shard_from=4000"
train = functools.partial(processes.train, processes=2, devices=2)


@pytest.fixture(scope="module")
def calm(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("calm")
    with train(workdir, *FSDP) as job:
        job.finish()
        assert "| student" in job.output(0)
        assert "| student" not in job.output(1)
    return workdir


def test_two_processes_survive_one_fault_after_another(calm, tmp_path):
    run, traces = tmp_path / "run", tmp_path / "traces"
    with train(run, *FSDP, f"--profile={traces}") as job:
        job.until(traces, "world_model/**/*.xplane.pb")
        job.signal(signal.SIGTERM, only=1)
        assert job.statuses() == [143, 143]
    assert steps_kept(run, "world_model")

    with train(run, *FSDP) as job:
        job.until(run, "checkpoints/student/unfinished/*")
        job.signal(signal.SIGKILL, only=1)
        assert job.statuses()[0] != 0

    with train(run, *FSDP) as job:
        job.until(run, "export/student")  # The evaluation follows.
        job.signal(signal.SIGINT, only=0)
        assert job.statuses() == [130, 130]

    with train(run, *FSDP) as job:
        job.finish()
    assert outcome(run) == outcome(calm)


def test_a_run_goes_on_in_one_process_to_nearly_the_same_end(calm, tmp_path, command):
    run = tmp_path / "run"
    shutil.copytree(calm, run, ignore=shutil.ignore_patterns("metrics.json", "80"))
    shutil.rmtree(run / "export" / "student")
    with processes.train(run, *BRIEF) as job:
        job.finish()
        assert "40/80" in job.output()
    ends = []
    for workdir, step in ((calm, 40), (calm, 80), (run, 80)):
        output = tmp_path / str(len(ends))
        assert command("export", workdir=workdir, step=step, output=output)[0] == 0
        ends.append(wmdistill.load_policy(output).params["head"]["location"]["kernel"])
    halfway, end, other_end = ends
    assert np.abs(other_end - end).mean() < 0.2 * np.abs(end - halfway).mean()
    for name in ("scenes", "episodes", "scored_episodes"):
        assert outcome(run)[2]["student"][name] == outcome(calm)[2]["student"][name]


def test_two_processes_evaluate_as_one_does(tmp_path):
    with Job("evaluate", "--policy=brake", f"--output={tmp_path}", processes=2) as job:
        alone = wmdistill.evaluate("brake")
        job.finish()
    together = json.loads((tmp_path / "metrics.json").read_text())
    figures = ["scenes", "episodes", *alone["intervals"]]
    assert_trees_close(*([own[name] for name in figures] for own in (alone, together)), atol=1e-4)
