import os
from pathlib import Path

import jax
import pytest
from hypothesis import settings

from wmdistill.mappings import make_room_for_programs

jax.config.update("jax_num_cpu_devices", 4)
settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


def pytest_configure(config):
    """Compiling takes most of the time: it is done quickly, and once for all processes and runs."""
    os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
    cache = {
        "jax_compilation_cache_dir": str(config.cache.mkdir("compiled")),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    for name, value in cache.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)


@pytest.fixture(autouse=True)
def room_for_programs():
    make_room_for_programs()


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("WMDISTILL_REAL_DATA")):
        pytest.skip("WMDISTILL_REAL_DATA does not name a folder of real logs")
    return Path(folder)


@pytest.fixture
def command(capsys):
    """Runs a command in this process, and returns its exit status, output and errors."""
    from wmdistill.cli.main import run

    def call(name, *arguments, **flags):
        status = run([name, *arguments, *(f"--{flag}={value}" for flag, value in flags.items())])
        return status, *capsys.readouterr()

    return call


@pytest.fixture
def refusal(command):
    """Runs a command that must fail with one message, and returns that."""

    def call(name, *arguments, **flags):
        status, _, errors = command(name, *arguments, **flags)
        assert status != 0
        assert errors.count(f"wmdistill {name}: ") == 1
        assert "Traceback" not in errors
        return errors

    return call
