"""`pytest-rewardkit calibrate TESTS SUBMISSION... --labels FILE --out DIR`."""

import argparse
import gc
import sys
from collections.abc import Sequence
from pathlib import Path

from pytest_rewardkit.batch.calibration.calibrate import calibrate
from pytest_rewardkit.batch.calibration.summary import summary
from pytest_rewardkit.batch.script import read_script
from pytest_rewardkit.batch.submissions import find_submissions
from pytest_rewardkit.cli.regrade import add_batch_options, batch_settings, say
from pytest_rewardkit.errors import GraderError
from pytest_rewardkit.report import html, stored
from pytest_rewardkit.report.outcome import GRADER_ERROR_EXIT_CODE

_MAX_REPEATS = 100


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="pytest-rewardkit calibrate",
        description="Measure the judges, or the whole grader, against labels.",
    )
    parser.add_argument(
        "--labels",
        type=Path,
        required=True,
        metavar="FILE",
        help="CSV or JSON Lines: submission, criterion, label; optionally rater, group, split",
    )
    parser.add_argument(
        "--repeats",
        type=_repeats,
        default=1,
        metavar="N",
        help="judge each submission N times, and compare the judge with itself (default: 1)",
    )
    parser.add_argument(
        "--perturb",
        action="store_true",
        help="judge again padded, with Markdown, with a plea and reordered",
    )
    parser.add_argument(
        "--accept", type=Path, metavar="FILE", help="TOML thresholds; exit with 1 if one is missed"
    )
    add_batch_options(parser)
    return parser


def _repeats(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= _MAX_REPEATS):
        raise argparse.ArgumentTypeError(f"{text!r} is not a count from 1 to {_MAX_REPEATS}")
    return int(text)


def main(arguments: Sequence[str]) -> int:
    given = _parser().parse_intermixed_args(arguments)
    gc.enable()
    try:
        script = read_script(given.tree)
        settings = batch_settings(given, script.values)
        document = calibrate(
            settings,
            find_submissions(given.submissions, settings.tests),
            given.labels,
            given.folder,
            script=script,
            repeats=given.repeats,
            perturb=given.perturb,
            accept=given.accept,
            workers=given.workers,
            tx=given.tx,
        )
        say(summary(document))
        html.write_report(given.folder, page := settings.html or given.folder / stored.REPORT_FILE)
        print(f"\nreport: {page}")
    except (GraderError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return GRADER_ERROR_EXIT_CODE
    except KeyboardInterrupt:
        print("Interrupted. The same command reuses the verdicts so far.", file=sys.stderr)
        raise
    if document["grader_errors"]:
        return GRADER_ERROR_EXIT_CODE
    return int("acceptance" in document and not document["acceptance"]["accepted"])
