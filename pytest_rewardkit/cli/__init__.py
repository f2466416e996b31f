"""The `pytest-rewardkit` command."""

import importlib
import os
import sys
import time
from collections.abc import Sequence
from typing import NoReturn

from pytest_rewardkit.startup import no_garbage_yet

SUBCOMMANDS = {
    "regrade": "grade saved submissions, or a whole Harbor job, again",
    "calibrate": "measure the judges against labels",
    "report": "make an HTML report of a folder of outputs",
    "init": "start a tests tree from a template",
}


def main(arguments: Sequence[str]) -> int:
    started = time.monotonic()
    if arguments and arguments[0] in SUBCOMMANDS:
        with no_garbage_yet():
            command = importlib.import_module(f"{__name__}.{arguments[0]}")
        code: int = command.main(arguments[1:])
        return code
    # Modules in the workspace must not stand in for ours, pytest's or Python's own.
    from_variable = {
        os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep)
    }
    own_home = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    held = [
        entry
        for entry in sys.path
        if "PYTHONPATH" in os.environ
        and entry in from_variable
        and entry != own_home
        and not entry.endswith("-packages")
    ]
    sys.path[:] = [entry for entry in sys.path if entry not in held]
    with no_garbage_yet():
        from pytest_rewardkit.cli.launcher import main as launch

    return launch(arguments, held, started)


def console() -> NoReturn:
    try:
        code = main(sys.argv[1:])
    except KeyboardInterrupt:
        code = 130
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)  # all is written, and taking the interpreter apart is slow
