"""Run one item in a child process that sees a throw-away view of the workspace."""

import os
from typing import Any

import msgspec
import pytest
from _pytest.runner import runtestprotocol

from pytest_rewardkit.errors import GraderError, SubmissionError
from pytest_rewardkit.sandbox import views
from pytest_rewardkit.session import reports
from pytest_rewardkit.session.state import ENTRY, State

_OUR_PROPERTIES = ("reward", "reward_status")  # `attach` adds them again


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
        _repoint_workspace(item, view)
        made = runtestprotocol(item, log=False, nextitem=keep_parents)
        return [
            config.hook.pytest_report_to_serializable(config=config, report=each) for each in made
        ], view.backend

    try:
        with views.isolated(in_view) as child:
            data, backend = child.result()
    except (GraderError, SubmissionError) as cause:
        _tear_down(item, nextitem)
        reports.announce(item.ihook, item.location, entry.planned.failed(cause))
        return
    made = [config.hook.pytest_report_from_serializable(config=config, data=each) for each in data]
    score = reports.score_on(made[-1])
    assert score
    if (outside := _tear_down(item, nextitem)).failed:
        made[-1], score = outside, reports.score_on(outside) or score
    made[-1].user_properties = [
        (name, value) for name, value in made[-1].user_properties if name not in _OUR_PROPERTIES
    ]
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


def _repoint_workspace(item: pytest.Item, view: views.Overlay) -> None:
    """The `workspace` fixture may be cached with the real path, and a copy has another."""
    for definition in item.session._fixturemanager.getfixturedefs("workspace", item) or ():
        cached = definition.cached_result
        if cached and definition.func.__module__.startswith("pytest_rewardkit."):
            definition.cached_result = (view.path, cached[1], None)
