import os
from pathlib import Path

import jax
import pytest
from hypothesis import settings

jax.config.update("jax_num_cpu_devices", 4)
settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """Commands, and the processes that tests start, leave the user's own alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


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
