"""Scores on pytest's reports, where xdist, JUnit and the terminal all find them."""

from typing import Any, Literal

import msgspec
import pytest

from pytest_rewardkit.scoring.score import Score

_Phase = Literal["setup", "call", "teardown"]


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


def announce(hook: Any, location: tuple[str, int | None, str], score: Score) -> None:
    """Report a score that did not come from running the item here and now."""
    nodeid = score.nodeid or ""
    outcome: Literal["passed", "failed", "skipped"] = "passed" if score.passed else "failed"
    reason: Any = None if score.passed else shortfall(score)
    if score.status in ("skipped", "ignored", "not-scored"):
        outcome, reason = "skipped", (location[0], (location[1] or 0) + 1, score.reason)
    hook.pytest_runtest_logstart(nodeid=nodeid, location=location)
    phases: tuple[_Phase, ...] = ("setup", "call", "teardown")
    for when in phases:
        if when == "call":
            report = pytest.TestReport(
                nodeid, location, {}, outcome, reason, when, duration=score.duration or 0
            )
        else:
            report = pytest.TestReport(nodeid, location, {}, "passed", None, when)
        attach(report, score)
        hook.pytest_runtest_logreport(report=report)
    hook.pytest_runtest_logfinish(nodeid=nodeid, location=location)
