"""Run one item in a child process that sees a throw-away view of the workspace."""

import os
from pathlib import Path
from typing import Any

import msgspec
import pytest
from _pytest.runner import runtestprotocol

from pytest_rewardkit.errors import GraderError, SubmissionError
from pytest_rewardkit.sandbox import places, views
from pytest_rewardkit.sandbox.places import within
from pytest_rewardkit.session import reports
from pytest_rewardkit.session.state import ENTRY, State

_OUR_PROPERTIES = ("reward", "reward_status")  # `attach` adds them again


def run_isolated(item: pytest.Item, nextitem: pytest.Item | None, state: State) -> None:
    made, backend = _rehearse(item), None
    if not (made and made[0].failed):
        try:
            made, backend = _run_in_view(item, state)
        except (GraderError, SubmissionError) as cause:
            _tear_down(item, nextitem)
            reports.announce(item.ihook, item.location, item.stash[ENTRY].planned.failed(cause))
            return
    score = reports.score_on(made[-1])
    assert score
    item.stash[ENTRY].failure = score if score.status != "scored" else None  # not the rehearsal's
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


def _run_alone(item: pytest.Item) -> list[pytest.TestReport]:
    keep_parents: Any = item.parent  # as the next item, it has only this one torn down
    return runtestprotocol(item, log=False, nextitem=keep_parents)


def _rehearse(item: pytest.Item) -> list[pytest.TestReport]:
    """Set up the fixtures of a wider scope out here, once, for all the items that share them."""
    if not isinstance(item, pytest.Function):
        return []
    entry = item.stash[ENTRY]
    entry.rehearsing = True
    made = _run_alone(item)
    entry.rehearsing = False
    return made


def _run_in_view(item: pytest.Item, state: State) -> tuple[list[pytest.TestReport], str]:
    config, hook = item.config, item.config.hook

    def run(view: views.Overlay) -> tuple[list[dict[str, Any]], str]:
        item.stash[ENTRY].view, state.pid = view, os.getpid()
        _repoint_fixtures(item)
        made = _run_alone(item)
        for each in made:  # `record_property` takes any object, and not all of them pickle
            each.user_properties = [
                (name, value if isinstance(value, int | float) else str(value))
                for name, value in each.user_properties
            ]
        sent = [hook.pytest_report_to_serializable(config=config, report=each) for each in made]
        return sent, view.backend

    with views.isolated(run) as child:
        sent, backend = child.result()
    return [
        hook.pytest_report_from_serializable(config=config, data=each) for each in sent
    ], backend


def _tear_down(item: pytest.Item, nextitem: pytest.Item | None) -> pytest.TestReport:
    call = pytest.CallInfo.from_call(
        lambda: item.session._setupstate.teardown_exact(nextitem), "teardown"
    )
    report: pytest.TestReport = item.ihook.pytest_runtest_makereport(item=item, call=call)
    return report


def _repoint_fixtures(item: pytest.Item) -> None:
    """A wider fixture, such as `workspace`, may hold a real path, and a copy has another."""
    here = places.current()
    for name in {"workspace", *getattr(item, "fixturenames", ())}:
        for definition in item.session._fixturemanager.getfixturedefs(name, item) or ():
            value, key, _ = definition.cached_result or (None, None, None)
            if here.copied_from and isinstance(value, Path) and within(value, here.copied_from):
                definition.cached_result = (here.locate(value), key, None)
