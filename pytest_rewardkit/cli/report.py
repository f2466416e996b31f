"""`pytest-rewardkit report DIR`: one HTML file of a run, a regrade or a calibration."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from pytest_rewardkit.cli import SUBCOMMANDS
from pytest_rewardkit.errors import GraderError
from pytest_rewardkit.report import html, stored
from pytest_rewardkit.report.outcome import GRADER_ERROR_EXIT_CODE


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="pytest-rewardkit report", description=SUBCOMMANDS["report"]
    )
    parser.add_argument(
        "folder", type=Path, metavar="DIR", help="the outputs of a run, regrade or calibrate"
    )
    parser.add_argument(
        *("--html", "--out"),
        type=Path,
        metavar="PATH",
        help=f"the page to write (default: DIR/{stored.REPORT_FILE})",
    )
    parser.add_argument(
        "--tests",
        type=lambda path: Path(path).absolute(),
        metavar="DIR",
        help="the tree to compare a calibration with (default: the one that it measured)",
    )
    given = parser.parse_args(arguments)
    page = given.html or given.folder / stored.REPORT_FILE
    try:
        stale = html.write_report(given.folder, page, given.tests)
    except (GraderError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return GRADER_ERROR_EXIT_CODE
    for name, reason in stale.items():
        print(f"uncalibrated: {name}: {reason}")
    print(f"report: {page}")
    return 0
