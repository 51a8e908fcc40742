"""Whatever befalls a run, the same command ends where an undisturbed one does."""

import os
import random
import signal
import subprocess

import pytest
from etils import epath

from tests.processes import outcome, steps_kept, train
from wmdistill.errors import InputError
from wmdistill.locks import leased

SAVING = "checkpoints/{}/unfinished/*"
SMALL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000));"


def test_one_process_survives_one_fault_after_another(tmp_path):
    calm, run, traces = tmp_path / "calm", tmp_path / "run", tmp_path / "traces"
    with train(calm) as job:
        job.finish()

    with train(run, f"--profile={traces}") as job:
        job.until(traces, "world_model/**/*.xplane.pb")
        job.signal(signal.SIGTERM)
        assert job.statuses() == [143]
        assert "run the same command to go on" in job.output()
    assert (kept := steps_kept(run, "world_model"))

    with train(run, prelude=SMALL_DISK) as job:
        assert job.statuses() == [1]
        assert "wmdistill train: cannot write" in job.output()
        assert ": File too large. What was saved before is whole" in job.output()
        assert "Traceback" not in job.output()
    assert steps_kept(run, "world_model") == kept

    with train(run) as job:
        job.until(run, "export/world_model")
        job.signal(signal.SIGSTOP)
        with train(run) as second:
            assert second.statuses() == [1]
            assert "another run is at work" in second.output()
        job.signal(signal.SIGCONT)
        job.until(run, SAVING.format("student"))
        job.signal(signal.SIGKILL)

    with train(run) as job:
        job.until(run, "export/student")  # The evaluation follows.
        job.signal(signal.SIGINT)
        assert job.statuses() == [130]
        assert "damaged" not in job.output()

    with train(run) as job:
        job.finish()
    assert outcome(run) == outcome(calm)


@pytest.mark.skipif("WMDISTILL_KILLS" not in os.environ, reason="long; set WMDISTILL_KILLS=20")
@pytest.mark.parametrize("processes", [1, 2])
def test_kills_at_random_moments(tmp_path, processes):
    """A run that comes to its end is compared, and another begins."""
    flags = "--config.baselines=both", "--config.machine.save_minutes=0.02"
    rng, kills, runs = random.Random(processes), 0, 0
    with train(tmp_path / "calm", *flags, processes=processes) as job:
        job.finish()
    while kills < int(os.environ["WMDISTILL_KILLS"]):
        runs += 1
        run = tmp_path / str(runs)
        while not (run / "metrics.json").exists():
            with train(run, *flags, processes=processes) as job:
                try:
                    job.processes[0].wait(rng.uniform(2, 20 * processes))
                except subprocess.TimeoutExpired:
                    job.signal(signal.SIGKILL)
                    kills += 1
                    saved = [f"{p.parent.name}/{p.name}" for p in run.glob("checkpoints/*/*")]
                    print(f"kill {kills}, in run {runs}: {sorted(saved)}")
                else:
                    job.finish()
        assert outcome(run) == outcome(tmp_path / "calm")


def test_a_lease_keeps_a_second_run_out_until_its_holder_is_gone(tmp_path):
    path = epath.Path(tmp_path) / "lease"
    with (
        leased(path, "taken", 0.2),
        pytest.raises(InputError, match="taken"),
        leased(path, "taken", 0.5),
    ):
        pass
    assert not path.exists()
    path.write_text("left by a run that was killed")
    with leased(path, "taken", 0.01):
        assert "killed" not in path.read_text()
