"""Run the items, and make a score of whatever happens to each."""

import contextlib
import functools
import inspect
import os
from collections.abc import Generator
from os import getpid  # bound now: a test may mock it in `os`
from posixpath import dirname
from typing import Any

import msgspec
import pytest

from pytest_rewardkit.errors import GraderError, describe
from pytest_rewardkit.judges.credentials import redact
from pytest_rewardkit.sandbox.processes import newest_pid
from pytest_rewardkit.scoring.fold import not_scored
from pytest_rewardkit.scoring.score import Score
from pytest_rewardkit.session import bare, blame, reports
from pytest_rewardkit.session.journal import Began, Ended, Scaffolded
from pytest_rewardkit.session.markers import our_fixtures
from pytest_rewardkit.session.nodes import CheckItem
from pytest_rewardkit.session.run import crashed
from pytest_rewardkit.session.state import ENTRY, Entry, State
from pytest_rewardkit.session.surroundings import restore_exit_codes


class Running:
    def __init__(self, state: State) -> None:
        self._state = state
        self._closed: dict[str, list[str]] = {}  # by file: its gates that are not met
        self._started = False

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._directory = os.getcwd()
        self._unobserved = bare.is_unobserved(session.config)
        if not self._unobserved or any(type(item) is not CheckItem for item in session.items):
            session.config.pluginmanager.register(_Guards(self._state))
        asks = any("judge" in our_fixtures(item) for item in session.items)
        if asks and not (self._state.is_worker or session.config.option.collectonly):
            self._state.desk.expect_calls()  # so that litellm's import overlaps the tests

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        state, entry = self._state, item.stash[ENTRY]
        if state.panels and not state.is_worker:
            state.desk.advance(entry.wave, agents=entry.is_judged)
        if (score := self._without_running(item, entry)) is not None:
            reports.announce(item.ihook, item.location, score)
            with contextlib.suppress(Exception):
                # The last item that ran kept its module's fixtures for this one.
                item.session._setupstate.teardown_exact(nextitem)
            return True
        self._started = True
        restore_exit_codes()
        state.loader.enter(dirname(entry.file))
        state.journal.write(Began(item.nodeid))
        if entry.isolated:
            from pytest_rewardkit.session.isolation import run_isolated

            run_isolated(item, nextitem, state)
            return True
        # A file's last check takes the long way, on which pytest takes its collectors down.
        is_followed = nextitem and nextitem.parent is item.parent
        if self._unobserved and type(item) is CheckItem and is_followed and not item.own_markers:
            report = bare.run(item)
            state.run.return_to(self._directory)
            score = reports.score_on(report)
            assert score
            reports.finish(item.ihook, item.location, score, report.sections)
            return True
        return None

    def _without_running(self, item: pytest.Item, entry: Entry) -> Score | None:
        state = self._state
        if item.nodeid in state.earlier.scores:
            return state.earlier.scores[item.nodeid]
        if item.nodeid in state.earlier.crashes:
            return crashed(entry.planned, state.earlier)
        assert state.plan
        leaf = state.plan.leaves[entry.file]
        if leaf.gates:
            if entry.file not in self._closed:
                # A worker cannot wait for a judge; what it runs too early is thrown away.
                is_known = not state.is_worker or state.await_gates(entry.file)
                self._closed[entry.file] = state.closed_gates(entry.file) if is_known else []
            if closed := self._closed[entry.file]:
                return not_scored(entry.planned, closed)
        return state.desk.verdict(entry.file, entry.planned) if entry.is_judged else None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        state, entry = self._state, item.stash[ENTRY]
        state.leave_if_forked()
        if call.when == "teardown":
            state.run.return_to(self._directory)
        report = yield
        entry.duration += call.duration
        if not report.passed or hasattr(report, "wasxfail"):
            failure = self._failure(entry, call, report)
            if failure and (
                not entry.failure
                or entry.failure.status == "ignored"
                or failure.status == "grader-error"
            ):
                entry.failure = failure
        elif call.when == "call" and entry.result and not entry.result.passed:
            report.outcome, report.longrepr = (
                "failed",
                redact(reports.shortfall(entry.result), state.run.secrets),
            )
        if call.when != "setup" or not report.passed:
            score = entry.failure or entry.result or entry.planned.scored(1.0, True)
            reports.attach(report, self._finished(score, entry))
        return report

    def _finished(self, score: Score, entry: Entry) -> Score:
        changes: dict[str, Any] = {"duration": round(entry.duration, 4)}
        if secrets := self._state.run.secrets:
            changes |= {
                "reasoning": redact(score.reasoning, secrets),
                "error": score.error and redact(score.error, secrets),
            }
        return msgspec.structs.replace(score, **changes)

    def _failure(
        self, entry: Entry, call: pytest.CallInfo[None], report: pytest.TestReport
    ) -> Score | None:
        planned, error = entry.planned, call.excinfo.value if call.excinfo else None
        fault = blame.in_item(error, planned, self._state) if error else None
        is_verdict = report.skipped or _is_assertion(error, entry)
        if (
            fault
            and fault.status == "grader-error"
            and (isinstance(error, GraderError) or not is_verdict)
        ):
            report.outcome, report.longrepr = "failed", fault.reason
            vars(report).pop("wasxfail", None)
            return fault
        if hasattr(report, "wasxfail") and entry.expected_to_fail:
            return planned.missing(f"expected to fail: {report.wasxfail}", "ignored")
        if report.passed:
            return None
        if report.skipped:
            said = getattr(report, "wasxfail", None) or (
                report.longrepr[2] if isinstance(report.longrepr, tuple) else "xfail"
            )
            ignored = entry.skipped_by_author or self._state.run.settings.skipped == "ignore"
            return planned.missing(str(said), "ignored" if ignored else "skipped")
        if entry.check and entry.result:  # raised for --pdb's sake, or in a teardown
            return None if call.when == "call" else fault
        if error is None:
            return planned.scored(0.0, False, report.longreprtext)
        if call.when == "call" and _is_assertion(error, entry):
            return planned.scored(0.0, False, describe(error).removeprefix("AssertionError: "))
        if fault and _is_assertion(error, entry):  # in a fixture
            return planned.missing(fault.reason)
        return fault

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        state = self._state
        if report.when in ("teardown", "???") and (score := reports.score_on(report)):
            events: list[Score | Ended] = [] if state.is_worker else [score]
            state.journal.write(*events, *([Ended()] if self._started else []))
            self._started = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, Any] | None:
        fields = getattr(report, "reward", None)
        if (
            fields
            and report.when == "call"
            and report.failed
            and fields["status"] == "scored"
            and 0 < fields["value"] < 1
        ):
            return "partial", "p", (f"PARTIAL ({fields['value']:.4g})", {"yellow": True})
        return None


def _is_assertion(error: BaseException | None, entry: Entry) -> bool:
    """How a test says no. A check says it by returning."""
    return not entry.check and isinstance(error, AssertionError | pytest.fail.Exception)


class _Guards:
    """For items with fixtures. Bare checks do without, since each hook costs them time."""

    def __init__(self, state: State) -> None:
        self._state = state

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        entry = item.stash[ENTRY]
        entry.result, entry.failure, entry.duration = None, None, 0  # it may be run again
        self._state.pid = getpid()  # a plugin may have forked for this item
        return (yield from self._contained())

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self) -> Generator[None]:
        return (yield from self._contained())

    def _contained(self) -> Generator[None]:
        try:
            return (yield)
        except (KeyboardInterrupt, pytest.exit.Exception) as error:
            raise self._state.as_failure(error) from None

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        entry = item.stash[ENTRY]
        if entry.check or not isinstance(item, pytest.Function):
            return (yield from self._contained())
        test, item.obj = item.obj, _noticing_false(item.obj, entry)
        try:
            return (yield from self._contained())
        finally:
            item.obj = test

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[object]
    ) -> Generator[None, object, object]:
        if fixturedef.scope == "function":
            return (yield)
        before = newest_pid()
        try:
            return (yield)
        finally:
            self._state.journal.write(Scaffolded(range(before + 1, newest_pid() + 1)))


def _noticing_false(test: Any, entry: Entry) -> Any:
    def notice(returned: object) -> object:
        if returned is False or (type(returned).__module__ == "numpy" and str(returned) == "False"):
            entry.result = entry.planned.scored(0.0, False, "the test returned False")
            return None
        return returned

    @functools.wraps(test)
    def run(*args: Any, **kwargs: Any) -> object:
        __tracebackhide__ = True
        return notice(test(*args, **kwargs))

    @functools.wraps(test)
    async def run_async(*args: Any, **kwargs: Any) -> object:
        __tracebackhide__ = True
        return notice(await test(*args, **kwargs))

    return run_async if inspect.iscoroutinefunction(test) else run
