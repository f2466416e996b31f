"""Grade the labelled submissions, and compare the verdicts with the labels."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from pytest_rewardkit.batch.calibration import record
from pytest_rewardkit.batch.calibration.acceptance import Acceptance
from pytest_rewardkit.batch.calibration.labels import cases_of, with_submissions
from pytest_rewardkit.batch.calibration.rows import read_rows
from pytest_rewardkit.batch.calibration.sessions import SESSIONS_FOLDER, Sessions
from pytest_rewardkit.batch.calibration.subjects import Catalogue
from pytest_rewardkit.batch.folders import held
from pytest_rewardkit.batch.runner import check_places, run_jobs, tree_of
from pytest_rewardkit.batch.script import Script
from pytest_rewardkit.batch.spreadsheet import write_csv
from pytest_rewardkit.batch.submissions import Submission
from pytest_rewardkit.errors import ConfigError
from pytest_rewardkit.report import stored
from pytest_rewardkit.report.outputs import as_json
from pytest_rewardkit.sandbox.files import remove, write_whole
from pytest_rewardkit.settings import Settings

TABLE_FILE = "verdicts.csv"
_UNFINISHED = ".verdicts"  # a cache, so that what was paid for outlasts an interruption


def calibrate(
    settings: Settings,
    submissions: Sequence[Submission],
    labels: Path,
    folder: Path,
    *,
    script: Script,
    repeats: int = 1,
    perturb: bool = False,
    accept: Path | None = None,
    workers: int = 1,
    tx: Sequence[str] = (),
) -> dict[str, Any]:
    """Returns what it wrote to calibration.json."""
    folder, layout = folder.resolve(), tree_of(settings)
    if labels.resolve() == folder / TABLE_FILE:
        raise ConfigError(f"{labels} would be replaced; keep a copy elsewhere as the labels")
    acceptance = Acceptance(accept) if accept else None
    rows = read_rows(labels)
    labelled = with_submissions(rows, submissions, labels)
    catalogue = Catalogue(settings, layout, script, labelled[0][1].workspace)
    cases = cases_of(labelled, catalogue.resolve(labelled))
    sessions = Sessions(layout, script, folder)
    if acceptance:  # with no verdicts yet, this finds the thresholds that name no figure
        acceptance.check(record.findings(cases, sessions, repeats, perturb))
    jobs = sessions.plan(cases, repeats, perturb)
    check_places(settings, jobs)
    with held(folder, "calibration", stored.CALIBRATION_FILE):
        for name in (stored.CALIBRATION_FILE, stored.REPORT_FILE, TABLE_FILE, SESSIONS_FOLDER):
            remove(folder / name)
        cached = replace(settings, cache=settings.cache or folder / _UNFINISHED)
        run_jobs(cached, jobs, workers=workers, tx=tx, on_result=sessions.add)
        graded = len({case.submission.name for case in cases})
        document = record.provenance(settings, sessions) | {
            "labels": len(labelled),
            "rows_without_label": len(rows) - len(labelled),
            "submissions": graded,
            "submissions_without_label": len(submissions) - graded,
            "repeats": repeats,
            **record.findings(cases, sessions, repeats, perturb),
        }
        if acceptance:
            lines = acceptance.check(document)
            accepted = not sessions.errors and all(line["met"] for line in lines)
            document["acceptance"] = {"accepted": accepted, "thresholds": lines}
        write_csv(folder / TABLE_FILE, record.table(cases, repeats, perturb))
        write_whole(folder / stored.CALIBRATION_FILE, as_json(document))
        if not sessions.errors:  # the next calibration is a new measurement
            remove(folder / _UNFINISHED)
    return document
