"""From rows to cases: one submission on one criterion, with all its labels and verdicts."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pytest_rewardkit.batch.calibration.names import Names, folded, hint
from pytest_rewardkit.batch.calibration.rows import Row
from pytest_rewardkit.batch.calibration.subjects import Subject
from pytest_rewardkit.batch.submissions import Submission
from pytest_rewardkit.errors import ConfigError


class Verdict(NamedTuple):
    status: str
    point: float | None = None  # on the criterion's own scale; None if there is no verdict
    value: float = 0.0  # the score that it gives
    reason: str = ""
    flagged: bool = False  # by the judge's guard


@dataclass
class Case:
    submission: Submission
    subject: Subject
    labels: dict[str, float] = field(default_factory=dict)  # by rater
    tags: dict[str, str] = field(default_factory=dict)  # its group and its split
    repeats: dict[int, Verdict] = field(default_factory=dict)
    perturbed: dict[str, Verdict] = field(default_factory=dict)

    @property
    def label(self) -> float | None:
        """The raters' median. None if they split evenly between yes and no."""
        labels, scale = self.labels.values(), self.subject.scale
        middle = statistics.median(labels)
        if scale.type in ("binary", "score") and middle == 0.5 and set(labels) == {0, 1}:
            return None
        return statistics.median_low(labels) if scale.points else middle

    @property
    def verdict(self) -> Verdict:
        """The first: in use, a submission is graded once."""
        return self.repeats.get(0, Verdict("not-scored"))


def with_submissions(
    rows: Sequence[Row], submissions: Sequence[Submission], path: Path
) -> list[tuple[Row, Submission]]:
    """The rows that have a label."""
    names: Names[Submission] = Names()
    for submission in submissions:
        names.add(submission, submission.name)
    paired = []
    for row in rows:
        if row.label:
            if not (found := names.find(row.submission, row.where)):
                raise ConfigError(
                    f"{row.where}: no submission called {row.submission!r} was given. "
                    f"{hint(row.submission, names)}"
                )
            paired.append((row, found))
    if not paired:
        raise ConfigError(f"{path}: there are no labels")
    return paired


def cases_of(rows: Sequence[tuple[Row, Submission]], subjects: Sequence[Subject]) -> list[Case]:
    cases: dict[tuple[str, Subject], Case] = {}
    spellings: dict[tuple[str, str], str] = {}

    def spelt(column: str, name: str) -> str:
        return spellings.setdefault((column, folded(name)), name)

    for (row, submission), subject in zip(rows, subjects, strict=True):
        case = cases.setdefault((submission.name, subject), Case(submission, subject))
        which = f"{row.where}: {submission.name}, {subject.name}"
        try:
            label = subject.scale.read(row.label, typed=row.typed)
        except ValueError as error:
            raise ConfigError(f"{which}: {error}") from None
        if case.labels.setdefault(spelt("rater", row.rater), label) != label:
            remedy = f" from {row.rater}" if row.rater else ". Name each one's author under `rater`"
            raise ConfigError(f"{which}: an earlier row has another label{remedy}")
        for column, name in (("group", row.group), ("split", row.split)):
            if name and case.tags.setdefault(column, spelt(column, name)) != spelt(column, name):
                raise ConfigError(f"{which}: an earlier row has the {column} {case.tags[column]!r}")
    return list(cases.values())
