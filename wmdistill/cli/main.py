"""Chooses a command, parses its flags, and turns a user's mistake into one line.

Each command imports JAX only once its flags are sound, so that help and typing errors are quick.
"""

import importlib
import logging
import sys
from contextlib import nullcontext
from typing import Any, NoReturn

from absl import flags

from wmdistill import stopping
from wmdistill.errors import InputError, MissingExtraError

COMMANDS = {
    "prepare": "turn driving logs into a data set",
    "train": "fit a world model and distil a policy in it, or train another model",
    "export": "export any checkpoint of a run",
    "evaluate": "drive a policy through the benchmark or the lane suites",
    "simulate": "roll all agents out, into a Sim Agents submission",
    "score": "score a submission's realism",
    "stress": "force one agent off its course, and see how another responds",
    "generate": "give scenes new futures, under costs",
    "attack": "send pursuers after a policy",
    "harden": "distil a student further, on attacks that it fails",
    "study": "compare seeds, ablations, drift or token models",
    "render": "draw scenes and episodes, as pictures or videos",
    "bench": "measure speeds",
    "footprint": "compile an experiment for devices that are not here",
}
_USAGE = "usage: wmdistill COMMAND [--help] [FLAGS]\n\n" + "\n".join(
    f"  {name:11}{purpose}" for name, purpose in COMMANDS.items()
)
_RESUMABLE = {"prepare", "train", "harden", "study"}
_CONFIGURABLE = {"train", "harden", "study", "bench", "footprint"}
_WATCHED = {"train", "harden", "evaluate", "study"}
_HELP = {"-h", "-help", "--help", "help"}


def main() -> NoReturn:
    sys.unraisablehook = _report_unraisable
    sys.exit(run(sys.argv[1:]))


def _report_unraisable(event: Any) -> None:
    # After one read or write has failed, TensorStore has nobody left to tell of the others.
    if str(event.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(event)


def run(arguments: list[str]) -> int:
    """Returns the exit status."""
    if not arguments or arguments[0] in _HELP:
        print(_USAGE, file=sys.stdout if arguments else sys.stderr)
        return 0 if arguments else 2
    name, *rest = arguments
    if name not in COMMANDS:
        return _fail("wmdistill", f"no command '{name}'; there are: {', '.join(COMMANDS)}", 2)
    command, given = importlib.import_module(f"wmdistill.cli.{name}"), flags.FlagValues()
    command.define(given)
    if _HELP & set(rest):
        print(command.__doc__, given.module_help(command).partition(":\n")[2], sep="\n")
        return 0
    program = f"wmdistill {name}"
    try:
        extra = _parse(given, rest, takes_settings=name in _CONFIGURABLE)
    except flags.Error as error:
        return _fail(program, str(error), 2)
    # The libraries' warnings are about their own insides, and their errors are raised as well.
    # After a failed write, asyncio would print each of Orbax's other writes that failed with it.
    for library in ("absl", "asyncio"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    interrupted = "interrupted" + ("; run the same command to go on" if name in _RESUMABLE else "")
    try:
        with stopping.watched(program, interrupted) if name in _WATCHED else nullcontext():
            command.run(given, **extra)
    except (InputError, MissingExtraError, OSError) as error:
        return _fail(program, str(error), 1)
    except KeyboardInterrupt:
        return _fail(program, interrupted, 130)
    return 0


def _parse(
    given: flags.FlagValues, arguments: list[str], takes_settings: bool
) -> dict[str, dict[str, str]]:
    settings, plain, remaining = {}, [], iter(arguments)
    for argument in remaining:
        if takes_settings and argument.startswith("--config."):
            name, equals, value = argument.removeprefix("--config.").partition("=")
            settings[name] = value if equals else next(remaining, "")
        else:
            plain.append(argument)
    if stray := given(["", *plain])[1:]:
        raise flags.Error(f"'{stray[0]}' is not a flag; flags look like --name=value")
    for name in given:
        if given[name].value in ("", [""]):
            raise flags.Error(f"--{name} is empty")
    return {"overrides": settings} if takes_settings else {}


def _fail(program: str, message: str, status: int) -> int:
    print(f"{program}: {message}", file=sys.stderr)
    return status
