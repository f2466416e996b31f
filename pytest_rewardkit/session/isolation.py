"""Run one item in a child process that sees a throw-away view of the workspace."""

import os
from typing import Any

import msgspec
import pytest
from _pytest.runner import runtestprotocol

from pytest_rewardkit.errors import GraderError, SubmissionError
from pytest_rewardkit.sandbox import places, views
from pytest_rewardkit.session import reports
from pytest_rewardkit.session.state import ENTRY, State


def run_isolated(item: pytest.Item, nextitem: pytest.Item | None, state: State) -> None:
    entry, config = item.stash[ENTRY], item.config
    keep_parents: Any = item.parent  # as the next item, it has only this one torn down
    if isinstance(item, pytest.Function):
        # Fixtures of a wider scope are set up out here, once, for all the items that share them.
        entry.rehearsing = True
        runtestprotocol(item, log=False, nextitem=keep_parents)
        entry.rehearsing, entry.failure = False, None

    def in_view(view: views.Overlay) -> tuple[list[dict[str, Any]], str]:
        entry.view, state.pid = view, os.getpid()
        if view.path != state.run.places.workspace:
            item.config.pluginmanager.register(_InCopy(view))
        made = runtestprotocol(item, log=False, nextitem=keep_parents)
        return [
            config.hook.pytest_report_to_serializable(config=config, report=each) for each in made
        ], view.backend

    try:
        places.current().require_workspace()
        with views.isolated(in_view) as child:
            data, backend = child.result()
    except (GraderError, SubmissionError, OSError) as error:
        cause = (
            GraderError(f"cannot make an isolated view: {error}")
            if isinstance(error, OSError)
            else error
        )
        if isinstance(error, FileNotFoundError):
            cause = SubmissionError("the workspace was deleted")
        _tear_down(item, nextitem)
        reports.announce(item.ihook, item.location, entry.planned.failed(cause))
        return
    made = [config.hook.pytest_report_from_serializable(config=config, data=each) for each in data]
    score = reports.score_on(made[-1])
    assert score
    if (outside := _tear_down(item, nextitem)).failed:
        made[-1], score = outside, reports.score_on(outside) or score
    made[-1].user_properties = list(item.user_properties)
    reports.attach(made[-1], msgspec.structs.replace(score, isolation=backend))
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    for report in made:
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)


def _tear_down(item: pytest.Item, nextitem: pytest.Item | None) -> pytest.TestReport:
    call = pytest.CallInfo.from_call(
        lambda: item.session._setupstate.teardown_exact(nextitem), "teardown"
    )
    report: pytest.TestReport = item.ihook.pytest_runtest_makereport(item=item, call=call)
    return report


class _InCopy:
    """`workspace` may be cached for the session, with the real path. This test gets the copy's."""

    def __init__(self, view: views.Overlay) -> None:
        self._view = view

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, request: pytest.FixtureRequest) -> None:
        definition = request._fixture_defs.get("workspace") or next(
            iter(request._arg2fixturedefs.get("workspace", [])[-1:]), None
        )
        if (
            definition
            and definition.cached_result
            and definition.func.__module__.startswith("pytest_rewardkit.")
        ):
            definition.cached_result = (self._view.path, definition.cached_result[1], None)
