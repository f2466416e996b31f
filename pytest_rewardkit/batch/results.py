"""The folder that regrade writes: a line for each submission, and what it is compared with."""

import contextlib
import fcntl
import json
from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any

import msgspec

from pytest_rewardkit.batch.jobs import Job, JobResult, Status
from pytest_rewardkit.batch.submissions import Submission
from pytest_rewardkit.errors import ConfigError
from pytest_rewardkit.report.outputs import DETAILS_FILE
from pytest_rewardkit.sandbox.files import locked, write_whole
from pytest_rewardkit.settings import DEFAULT_OUT

FORMAT = 1
RESULTS_FILE, _EARLIER_FILE, _FOLDERS = "results.jsonl", "earlier.jsonl", "submissions"
UNCOUNTED = ("not-scored", "ignored", "grader-error")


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

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        self._folder.mkdir(parents=True, exist_ok=True)
        if not self._file.exists() and any(self._folder.glob("[!.]*")):
            raise ConfigError(f"{self._folder} is neither empty nor the folder of a regrade")
        with contextlib.ExitStack() as held:
            try:
                held.enter_context(locked(self._folder / ".lock", fcntl.LOCK_EX | fcntl.LOCK_NB))
            except BlockingIOError:
                raise ConfigError(f"another regrade is writing to {self._folder}") from None
            yield

    def lines(self) -> Iterator[Line]:
        """In order of name, however the workers took turns."""
        for _, start in sorted((line.submission, start) for start, line in _read(self._file)):
            yield next(_read(self._file, start))[1]

    def resume(self, jobs: list[Job]) -> list[Job]:
        """Keep the lines that still hold, and give the jobs that are left to do."""
        self._stamps = {job.id: job.submission.stamp() for job in jobs}
        kept, outdated = {}, {}
        for line in self.lines():
            named = line.submission in self._stamps
            if (
                line.grader == self._grader
                and line.stamp == self._stamps.get(line.submission, line.stamp)
                and not (named and line.errors)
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
        shown = _details(job.out)
        previous, previous_criteria = self._previous(job.submission)
        criteria = _criteria(shown.values())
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
            previous_criteria=_aligned(previous_criteria, criteria),
            grader=self._grader,
            stamp=self._stamps[job.id],
        )
        with self._file.open("ab") as file:
            file.write(_encoded(line))

    def _previous(self, submission: Submission) -> tuple[dict[str, float] | None, dict[str, float]]:
        if submission.name in self._earlier:
            _, line = next(_read(self._earlier_file, self._earlier[submission.name]))
            return line.rewards, line.values()
        if submission.trial and submission.previous is not None:
            shown = _details(submission.trial / DEFAULT_OUT.parent.name)
            with contextlib.suppress(TypeError, KeyError, AttributeError, ValueError, OverflowError):
                return submission.previous, _values(_criteria(shown.values()))  # any verifier's
        return submission.previous, {}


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


def _details(folder: Path) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError):
        if isinstance(shown := json.loads((folder / DETAILS_FILE).read_bytes()), dict):
            return shown
    return {}


def _criteria(details: Iterable[Mapping[str, Any]]) -> dict[str, CriterionResult]:
    found: dict[str, CriterionResult] = {}
    for detail in details:
        own: dict[str, CriterionResult] = {}
        # Without a file it is the peer's, or else a grader error that stands in for all criteria.
        for criterion in (
            detail.get("criteria", ()) if "file" in detail or "status" not in detail else ()
        ):
            name = first = f"{detail.get('file', '')}::{criterion['name']}"
            while name in own:
                name = f"{first} #{1 + sum(f'{other} #'.startswith(f'{first} #') for other in own)}"
            value = float(Fraction(criterion["value"]))  # which refuses NaN
            own[name] = CriterionResult(value, criterion.get("status", "scored"))
        found |= own | _criteria(part["detail"] for part in detail.get("components", ()))
    return found


def _values(criteria: Mapping[str, CriterionResult]) -> dict[str, float]:
    return {name: found.value for name, found in criteria.items() if found.status not in UNCOUNTED}


def _aligned(previous: dict[str, float], now: Iterable[str]) -> dict[str, float]:
    """The peer's details name no file, so its criteria are matched by name where that is unique."""
    files: dict[str, list[str]] = {}
    for name in now:
        files.setdefault(name[name.index("::") :], []).append(name)
    return {
        files[name][0] if name.startswith("::") else name: value
        for name, value in previous.items()
        if not name.startswith("::") or len(files.get(name, ())) == 1
    }
