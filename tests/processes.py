"""Real processes on loopback, which run a small streamed experiment."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time

from tests.helpers import WITHOUT_TFDS

PATIENCE = 600  # Seconds, after which something counts as hung.
SETTINGS = {
    "world_model.optimiser.steps": 600,
    "policy.optimiser.steps": 200,
    "data.generated_train": 20,
    "data.generated_validation": 3,
    "data.resident_scenes": 0,
    "data.pool_scenes": 12,
    "data.shards": 2,
    "data.examples_per_scene": 250,
    "distillation.traffic": "log",
    "baselines": "none",
    "tuning_repeats": 1,
}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Job(contextlib.ExitStack):
    def __init__(self, *arguments, processes=1, devices=1, prelude=""):
        super().__init__()
        self.processes, self._logs = [], []
        address = f"--coordinator=127.0.0.1:{free_port()}"
        for number in range(processes):
            cluster = [address, f"--processes={processes}", f"--process={number}"]
            self._logs.append(self.enter_context(tempfile.TemporaryFile("a+")))  # noqa: SIM115
            process = subprocess.Popen(
                [
                    sys.executable,
                    "-c",
                    prelude + WITHOUT_TFDS,
                    *arguments,
                    *cluster * (processes > 1),
                ],
                env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)},
                stdout=self._logs[-1],
                stderr=subprocess.STDOUT,
            )
            self.processes.append(self.enter_context(process))
            self.callback(process.kill)

    def output(self, number=0):
        self._logs[number].seek(0)
        return self._logs[number].read()

    def until(self, folder, pattern):
        """Waits for a file."""
        deadline = time.monotonic() + PATIENCE
        while not any(folder.glob(pattern)):
            assert self.processes[0].poll() is None, self.output()
            assert time.monotonic() < deadline, self.output()
            time.sleep(0.005)

    def signal(self, number, only=None):
        for process in self.processes if only is None else [self.processes[only]]:
            process.send_signal(number)

    def statuses(self):
        return [process.wait(PATIENCE) for process in self.processes]

    def finish(self):
        assert not any(self.statuses()), [self.output(n) for n in range(len(self.processes))]


def train(workdir, *flags, **options):
    settings = [f"--config.{name}={value}" for name, value in SETTINGS.items()]
    return Job("train", "--experiment=smoke", f"--workdir={workdir}", *settings, *flags, **options)


def outcome(workdir):
    """An export's fingerprint is a hash of its parameters' bytes."""
    exports = {p.parent.name: p.read_text() for p in workdir.glob("export/*/wmdistill.json")}
    last = (
        workdir / "checkpoints" / "student" / str(steps_kept(workdir, "student")[-1]) / "about.json"
    ).read_text()
    assert "student" in exports
    return exports, last, json.loads((workdir / "metrics.json").read_text())


def steps_kept(workdir, stage):
    return sorted(int(p.name) for p in workdir.glob(f"checkpoints/{stage}/*") if p.name.isdigit())
