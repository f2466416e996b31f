"""Grade saved submissions again, and compare with what they had."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

import msgspec

import pytest_rewardkit
from pytest_rewardkit.batch.changes import Summary, table
from pytest_rewardkit.batch.folders import held
from pytest_rewardkit.batch.jobs import Job
from pytest_rewardkit.batch.results import Results
from pytest_rewardkit.batch.runner import check_places, run_jobs, tree_of
from pytest_rewardkit.batch.script import Script
from pytest_rewardkit.batch.spreadsheet import write_csv
from pytest_rewardkit.batch.submissions import Submission
from pytest_rewardkit.report.stored import RESULTS_FILE
from pytest_rewardkit.settings import Settings

TABLE_FILE = "results.csv"
# These decide whether a score is reached, and not what it is: a run may resume with others.
_FREE_OPTIONS = ("tests", "max_llm", "max_agent", "cache", "replay", "budget", "max_calls", "html")
_CREDENTIAL = re.compile("KEY|TOKEN|SECRET|PASSWORD")
_WHOLLY_HASHED_BYTES = 4 << 20


def regrade(
    settings: Settings,
    submissions: Sequence[Submission],
    folder: Path,
    *,
    script: Script,
    workers: int = 1,
    tx: Sequence[str] = (),
) -> Summary:
    results = Results(folder.resolve(), _grader_digest(settings))
    jobs = {
        each.name: Job(each.name, each, results.folder_of(each), script=script)
        for each in submissions
    }
    check_places(settings, list(jobs.values()))
    with held(folder, "regrade", RESULTS_FILE):
        left = results.resume(list(jobs.values()))
        if done := len(jobs) - len(left):
            print(f"Resuming: {done} of {len(jobs)} are graded already.", flush=True)
        try:
            run_jobs(
                settings,
                left,
                workers=workers,
                tx=tx,
                on_result=lambda result: results.add(jobs[result.id], result),
            )
        finally:
            write_csv(folder / TABLE_FILE, table(results.lines))
        return Summary(results.lines())


def _grader_digest(settings: Settings) -> str:
    options = msgspec.structs.asdict(settings)
    options["judge_env"] = sorted(
        pair for pair in settings.judge_env.items() if not _CREDENTIAL.search(pair[0])
    )
    layout = tree_of(settings)
    facts = [
        pytest_rewardkit.__version__,
        layout.digest,
        [stamp for stamp in layout.stamps.values() if stamp.size > _WHOLLY_HASHED_BYTES],
        [option for option in options.items() if option[0] not in _FREE_OPTIONS],
    ]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]
