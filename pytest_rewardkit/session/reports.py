"""Scores on pytest's reports, where xdist, JUnit and the terminal all find them."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec
import pytest

from pytest_rewardkit.scoring.score import Score

_Phase = Literal["setup", "call", "teardown"]
_Location = tuple[str, int | None, str]


def attach(report: pytest.TestReport, score: Score) -> None:
    # Plain data, so that xdist can send it. Half a surrogate pair would stop it.
    report.reward = {  # type: ignore[attr-defined]
        name: value.encode(errors="replace").decode()
        if isinstance(value, str) and not value.isascii() and name != "nodeid"
        else value
        for name, value in msgspec.structs.asdict(score).items()
    }
    if report.when == "teardown":
        report.user_properties = [
            *report.user_properties,
            ("reward", score.value),
            ("reward_status", score.status),
        ]


def score_on(report: pytest.TestReport) -> Score | None:
    fields = getattr(report, "reward", None)
    return Score(**fields) if fields else None


def shortfall(score: Score) -> str:
    if score.status != "scored":
        return score.reason
    return f"scored {score.value:.4g}: {score.reason or score.description}"


def announce(hook: Any, location: _Location, score: Score) -> None:
    """Report a score that did not come from running the item here and now."""
    nodeid = score.nodeid or ""
    outcome: Literal["passed", "failed", "skipped"] = "passed" if score.passed else "failed"
    reason: Any = None if score.passed else shortfall(score)
    if score.status in ("skipped", "ignored", "not-scored"):
        outcome, reason = "skipped", (location[0], (location[1] or 0) + 1, score.reason)
    hook.pytest_runtest_logstart(nodeid=nodeid, location=location)
    hook.pytest_runtest_logreport(report=empty(nodeid, location, "setup"))
    report = pytest.TestReport(
        nodeid, location, {}, outcome, reason, "call", duration=score.duration or 0
    )
    attach(report, score)
    hook.pytest_runtest_logreport(report=report)
    finish(hook, location, score)


def finish(hook: Any, location: _Location, score: Score, sections: Sequence[Any] = ()) -> None:
    """A teardown that had nothing to do."""
    report = empty(score.nodeid or "", location, "teardown")
    report.sections += sections
    attach(report, score)
    hook.pytest_runtest_logreport(report=report)
    hook.pytest_runtest_logfinish(nodeid=score.nodeid, location=location)


def empty(nodeid: str, location: _Location, when: _Phase) -> pytest.TestReport:
    return pytest.TestReport(nodeid, location, {}, "passed", None, when)
