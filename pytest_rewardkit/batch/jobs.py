"""One grading session of many, and what came of it."""

import contextlib
from pathlib import Path
from typing import Any, Literal

import msgspec

from pytest_rewardkit.batch.script import Script
from pytest_rewardkit.batch.submissions import Submission
from pytest_rewardkit.errors import GraderError
from pytest_rewardkit.report import outputs
from pytest_rewardkit.report.details import details
from pytest_rewardkit.report.outcome import Outcome
from pytest_rewardkit.settings import DEFAULT_OUT, DEFAULT_TESTS

Status = Literal["scored", "grader-error"]
DEFAULT_LIMIT_SECONDS = 600  # Harbor's, and as there, passing it gives no reward


class Job(msgspec.Struct, frozen=True):
    id: str  # unique in its run
    submission: Submission
    out: Path  # the folder for its usual outputs, which is emptied first
    overrides: dict[str, Any] = {}  # of Settings
    script: Script = msgspec.field(default_factory=Script)
    left_out: list[str] = []  # files that are not graded

    def arguments(self, tree: Path) -> list[str]:
        """For pytest."""
        return [
            *(word.replace(f"={DEFAULT_TESTS}/", f"={tree}/") for word in self.script.selectors),
            *(f"--deselect={file}::" for file in self.left_out),
            *(str(tree / file) for file in self.script.files),
        ]


class JobResult(msgspec.Struct, frozen=True):
    id: str
    status: Status
    rewards: dict[str, float] | None
    errors: list[str]

    @classmethod
    def lost(cls, job: Job, cause: str) -> "JobResult":
        """For a job whose session gave no result to trust. Its outputs are made to say so."""
        record = {"grader_errors": [cause], "published": False}
        with contextlib.suppress(GraderError):  # which may be the very cause
            shown = details(Outcome(errors=[cause]))
            outputs.publish(job.out / DEFAULT_OUT.name, None, shown, record)
        return cls(job.id, "grader-error", None, [cause])
