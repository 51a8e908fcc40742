"""Times commands as whole processes, cold and warm, and as a repeated call in Python.

python -m wmdistill.experiments.benchmarks.commands runs/womd diffusion data/womd [COMMAND...]

The arguments are a distillation's workdir, a diffusion model's export, and a data set. Or they are
any one command with its flags: each run has a new folder, so inputs need absolute paths.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from tabulate import tabulate

from wmdistill.cli.main import COMMANDS

# A command is a thin call of its function in the API. The second finds all imported and traced.
_AND_AGAIN = """
import os, sys, tempfile, time
from wmdistill.cli.main import run
assert run(sys.argv[1:]) == 0
os.chdir(tempfile.mkdtemp(dir="."))
start = time.perf_counter()
assert run(sys.argv[1:]) == 0
print(time.perf_counter() - start)
"""


def command_lines(run: Path, diffusion: Path, data: Path) -> list[list[str]]:
    policy, on, model = f"--policy={run}/export/student", f"--data={data}", f"--model={diffusion}"
    return [
        ["train", "--help"],
        ["export", f"--workdir={run}", "--output=policy"],
        ["render", on, "--output=scene.mp4"],
        ["evaluate", policy, on, "--output=results"],
        ["simulate", "--traffic=constant", on, "--output=submission"],
        ["stress", "--traffic=idm", policy, on, "--rollouts=2", "--output=stress"],
        ["generate", model, on, "--split=validation", "--output=scenes"],
        ["attack", model, policy, on],
    ]


def chosen_lines(arguments: list[str]) -> list[list[str]]:
    if arguments[0] in COMMANDS:
        return [arguments]
    lines, wanted = command_lines(*(Path(path).resolve() for path in arguments[:3])), arguments[3:]
    return [line for line in lines if line[0] in wanted or not wanted]


def seconds(line: Sequence[str], room: Path) -> Iterator[float]:
    environment = os.environ | {"XDG_CACHE_HOME": str(room / "cache" / line[0])}
    for attempt, program in ("cold", ["-m", "wmdistill"]), ("warm", ["-c", _AND_AGAIN]):
        (folder := room / attempt / line[0]).mkdir(parents=True)
        start, whole = time.perf_counter(), [sys.executable, *program, *line]
        printed = subprocess.check_output(whole, cwd=folder, env=environment)
        again = float(printed.split()[-1]) if attempt == "warm" else 0
        yield time.perf_counter() - start - again
    yield again


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as room:
        rows = [(line[0], *seconds(line, Path(room))) for line in chosen_lines(sys.argv[1:])]
    print(tabulate(rows, ["", "cold s", "warm s", "again s"], "github", ".1f"))
