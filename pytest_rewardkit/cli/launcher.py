"""`pytest-rewardkit TESTS...`: grade one workspace."""

import argparse
import contextlib
from collections.abc import Sequence
from pathlib import Path

import pytest_rewardkit
from pytest_rewardkit.cli import SUBCOMMANDS
from pytest_rewardkit.cli.arguments import add_options, values_of
from pytest_rewardkit.errors import ConfigError, GraderError
from pytest_rewardkit.options import OPTIONS
from pytest_rewardkit.report import outputs
from pytest_rewardkit.report.comparison import format_comparison
from pytest_rewardkit.session.ini import own_ini
from pytest_rewardkit.settings import DEFAULT_OUT
from pytest_rewardkit.startup import no_garbage_yet


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="pytest-rewardkit",
        usage="%(prog)s TESTS... [options] [-- pytest arguments]",
        description="Grade a workspace with a tests tree, and write reward.json.",
        epilog="other commands:\n"
        + "".join(f"  {name:<10} {text}\n" for name, text in SUBCOMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "trees", nargs="+", metavar="TESTS", help="several are graded apart, and compared"
    )
    add_options(parser, without=["tests"])
    parser.add_argument(
        *("--max-concurrent-programmatic", "--mcprog", "--mcp", "-n"),
        dest="workers",
        type=lambda text: 0 if text == "auto" else int(text),
        default=1,
        metavar="N",
        help="run checks in N processes; 0 or auto for one a core (default: 1, in order)",
    )
    parser.add_argument("--version", action="version", version=pytest_rewardkit.__version__)
    return parser


def main(arguments: Sequence[str], held_path: Sequence[str], started: float) -> int:
    ours, extra = list(arguments), []
    if "--" in ours:
        ours, extra = ours[: ours.index("--")], ours[ours.index("--") + 1 :]
    given = _parser().parse_args(ours)
    if any(word.startswith("--reward-") for word in extra):
        after = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        for option in OPTIONS:
            after.add_argument(option.flag, dest=option.name, **option.argument)
        extra = after.parse_known_args(extra, given)[1]
    values = values_of(given)
    if not extra and (values["out"] or not any(own_ini(Path(tree)) for tree in given.trees)):
        # Already now, so that a kill during the slow import below leaves no stale reward.
        with contextlib.suppress(GraderError):
            outputs.clear(Path(values["out"] or DEFAULT_OUT).absolute())
    with no_garbage_yet():
        from pytest_rewardkit.session import engine, trees

    try:
        results = trees.grade_trees(
            given.trees, values, given.workers, extra, held_path=held_path, started=started
        )
    except ConfigError as error:
        return engine.refuse(str(error), values["out"] or DEFAULT_OUT, values["html"]).exit_code
    rewards = {label: result.outcome.rewards or {} for label, result in results.items()}
    if table := format_comparison(rewards):
        print(f"\n{table}")
    return max(0 if result.outcome.rewards else result.exit_code for result in results.values())
