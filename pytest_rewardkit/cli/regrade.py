"""`pytest-rewardkit regrade TESTS SUBMISSION... --out DIR`."""

import argparse
import gc
import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from pytest_rewardkit.batch.regrade import regrade
from pytest_rewardkit.batch.script import SCRIPT, Script, read_script
from pytest_rewardkit.batch.submissions import find_submissions
from pytest_rewardkit.cli.arguments import add_options, values_of
from pytest_rewardkit.errors import GraderError
from pytest_rewardkit.report.outcome import GRADER_ERROR_EXIT_CODE
from pytest_rewardkit.session.ini import ini_values
from pytest_rewardkit.settings import DEFAULT_TRAJECTORY, Settings, read_settings

_OF_ONE_RUN = ("out", "tests", "html")


def add_batch_options(parser: argparse.ArgumentParser) -> None:
    """What every command over saved submissions takes."""
    parser.add_argument("tree", metavar="TESTS", type=Path, help="the tests tree")
    parser.add_argument(
        "submissions",
        nargs="+",
        metavar="SUBMISSION",
        type=Path,
        help="a workspace folder, a Harbor trial or a Harbor job",
    )
    parser.add_argument(
        "--out", dest="folder", metavar="DIR", type=Path, required=True, help="for the results"
    )
    parser.add_argument(
        "-n",
        dest="workers",
        type=_count,
        default=1,
        metavar="N",
        help="grade N submissions at a time; 0 or auto for one a core (default: 1)",
    )
    parser.add_argument(
        "--tx",
        action="append",
        default=[],
        metavar="SPEC",
        help="a pytest-xdist worker on a host that shares the files; repeatable",
    )
    add_options(parser, without=["out", "tests", "trajectory"])


def _count(text: str) -> int:
    if not (text.isdecimal() or text == "auto"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither a count nor auto")
    return 0 if text == "auto" else int(text)


def batch_settings(given: argparse.Namespace, of_script: Mapping[str, str] = {}) -> Settings:
    """What was typed wins over the tree's test.sh, and that over its ini file."""
    tree = Path(os.path.abspath(given.tree))
    of_ini = {name: value for name, value in ini_values(tree).items() if name not in _OF_ONE_RUN}
    of_tree = {**of_ini, **of_script}
    # A relative one names a sample for the author's IDE, and not where agents work.
    workspace = Path(of_tree.get("workspace", ""))
    if not workspace.is_absolute() or workspace.is_relative_to(tree):
        of_tree.pop("workspace", None)
    if not Path(of_tree.get("trajectory", "")).is_relative_to(DEFAULT_TRAJECTORY.parent):
        of_tree.pop("trajectory", None)
    typed = {name: value for name, value in values_of(given).items() if value is not None}
    return read_settings({**of_tree, **typed, "tests": tree})


def _announce(script: Script, given: argparse.Namespace) -> None:
    taken = (name for name in script.values if getattr(given, name, None) is None)
    words = [f"--{name.replace('_', '-')}={script.values[name]}" for name in taken]
    words += [*script.selectors, *script.files]
    if script.python_path:
        words.insert(0, f"PYTHONPATH={os.pathsep.join(script.python_path)}")
    before = f"cd {shlex.quote(script.directory)}; " if script.directory else ""
    if before or words:
        say(f"From {SCRIPT}: {before}{shlex.join(words)}")


def say(text: str) -> None:
    print(text.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding), flush=True)


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="pytest-rewardkit regrade",
        description="Grade saved submissions again, and say what changed.",
    )
    add_batch_options(parser)
    given = parser.parse_intermixed_args(arguments)
    gc.enable()
    try:
        script = read_script(given.tree)
        _announce(script, given)
        settings = batch_settings(given, script.values)
        submissions = find_submissions(given.submissions, settings.tests)
        summary = regrade(
            settings, submissions, given.folder, script=script, workers=given.workers, tx=given.tx
        )
        say(str(summary))
        if settings.html:
            from pytest_rewardkit.report.html import write_report

            write_report(given.folder, settings.html)
    except (GraderError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return GRADER_ERROR_EXIT_CODE
    except KeyboardInterrupt:
        print("Interrupted. The same command goes on from here.", file=sys.stderr)
        raise
    return GRADER_ERROR_EXIT_CODE if summary.failed else 0
