"""The folder that regrade writes: a line for each submission, and what it is compared with."""

import contextlib
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import msgspec

from pytest_rewardkit.batch.jobs import Job, JobResult, Status
from pytest_rewardkit.batch.submissions import Submission
from pytest_rewardkit.errors import ConfigError
from pytest_rewardkit.report import stored
from pytest_rewardkit.report.details import Detail
from pytest_rewardkit.report.stored import FORMAT, RESULTS_FILE
from pytest_rewardkit.sandbox.files import write_whole
from pytest_rewardkit.settings import DEFAULT_OUT

_EARLIER_FILE, _FOLDERS = "earlier.jsonl", "submissions"


class CriterionResult(msgspec.Struct):
    value: float
    status: str


class Line(msgspec.Struct, kw_only=True):
    format: int
    submission: str
    status: Status
    rewards: dict[str, float] | None
    previous: dict[str, float] | None
    folder: str
    errors: list[str]
    not_scored: list[str]
    criteria: dict[str, CriterionResult]
    previous_criteria: dict[str, float]
    grader: str  # a digest of the tree, the options and our version
    stamp: str  # of the submission's files

    def values(self) -> dict[str, float]:
        return _values(self.criteria)


class Results:
    """Lines stay on disk, so memory does not grow with them."""

    def __init__(self, folder: Path, grader: str) -> None:
        self._folder, self._grader = folder, grader
        self._file, self._earlier_file = folder / RESULTS_FILE, folder / _EARLIER_FILE
        self._stamps: dict[str, str] = {}
        self._earlier: dict[str, int] = {}  # where each submission's latest line starts

    def folder_of(self, submission: Submission) -> Path:
        return self._folder / _FOLDERS / submission.name

    def lines(self) -> Iterator[Line]:
        """In order of name, however the workers took turns."""
        for _, start in sorted((line.submission, start) for start, line in _read(self._file)):
            yield next(_read(self._file, start))[1]

    def resume(self, jobs: list[Job]) -> list[Job]:
        """Keep the lines that still hold, and give the jobs that are left to do."""
        self._stamps = {job.id: job.submission.stamp() for job in jobs}
        kept, outdated = {}, {}
        for line in self.lines():
            # The error of one that is no longer named would be neither tried again nor cleared.
            failed = line.errors if line.submission in self._stamps else line.rewards is None
            if (
                line.grader == self._grader
                and line.stamp == self._stamps.get(line.submission, line.stamp)
                and not failed
            ):
                kept[line.submission] = _encoded(line)
            elif not line.errors:
                outdated[line.submission] = _encoded(line)
        if outdated:
            earlier = {line.submission: _encoded(line) for _, line in _read(self._earlier_file)}
            write_whole(self._earlier_file, b"".join((earlier | outdated).values()))
        write_whole(self._file, b"".join(kept.values()))
        self._earlier = {line.submission: start for start, line in _read(self._earlier_file)}
        return [job for job in jobs if job.id not in kept]

    def add(self, job: Job, result: JobResult) -> None:
        shown = stored.details_in(job.out)
        criteria = _criteria(shown)
        previous, previous_criteria = self._previous(job.submission, criteria)
        line = Line(
            format=FORMAT,
            submission=job.id,
            status=result.status,
            rewards=result.rewards,
            previous=previous,
            folder=str(job.out.relative_to(self._folder)),
            errors=result.errors,
            not_scored=[
                key for key in shown if result.rewards is not None and key not in result.rewards
            ],
            criteria=criteria,
            previous_criteria=previous_criteria,
            grader=self._grader,
            stamp=self._stamps[job.id],
        )
        with self._file.open("ab") as file:
            file.write(_encoded(line))

    def _previous(
        self, submission: Submission, criteria: Iterable[str]
    ) -> tuple[dict[str, float] | None, dict[str, float]]:
        if submission.name in self._earlier:
            _, line = next(_read(self._earlier_file, self._earlier[submission.name]))
            return line.rewards, line.values()
        if submission.trial and submission.previous is not None:
            verifier = submission.trial / DEFAULT_OUT.parent.name
            return submission.previous, _recorded_values(verifier, criteria)
        return None, {}


def _encoded(line: Line) -> bytes:
    return json.dumps(msgspec.to_builtins(line)).encode() + b"\n"


def _read(path: Path, start: int = 0) -> Iterator[tuple[int, Line]]:
    """Each line with its offset. One that an interruption cut short is left out."""
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(start)
        for number, text in enumerate(file, 1):
            if text.endswith(b"\n"):
                try:
                    fields = json.loads(text)
                    if isinstance(fields, dict) and fields.get("format") != FORMAT:
                        raise ValueError(f"its format is not {FORMAT}, which this version reads")
                    line = msgspec.convert(fields, Line)
                except (ValueError, msgspec.ValidationError) as error:
                    raise ConfigError(f"{path}:{number}: {error}") from None
                yield start, line
            start += len(text)


def _criteria(details: Mapping[str, Detail]) -> dict[str, CriterionResult]:
    return {
        name: CriterionResult(found["value"], found["status"])
        for name, found in stored.criteria(details).items()
    }


def _values(criteria: Mapping[str, CriterionResult]) -> dict[str, float]:
    return {
        name: found.value
        for name, found in criteria.items()
        if found.status not in stored.UNCOUNTED
    }


def _recorded_values(folder: Path, now: Iterable[str]) -> dict[str, float]:
    """From the details that a trial's verifier left, whichever program that was."""
    with contextlib.suppress(OSError, TypeError, KeyError, AttributeError, ValueError):
        details = stored.details_in(folder)
        values = _values(_criteria(details)) or _by_name_alone(details, now)
        return {name: float(value) for name, value in values.items() if math.isfinite(value)}
    return {}


def _by_name_alone(details: Mapping[str, Detail], now: Iterable[str]) -> dict[str, float]:
    """The peer's details name no file, so a name counts where it can mean only one criterion."""
    values, identities = defaultdict(set), defaultdict(list)
    for detail in details.values():
        for component in stored.components(detail):
            for criterion in component["criteria"]:
                values[criterion["name"]].add(criterion["value"])
    for identity in now:
        identities[identity.partition("::")[2]].append(identity)
    return {
        identities[name][0]: found.pop()
        for name, found in values.items()
        if len(found) == len(identities[name]) == 1
    }
