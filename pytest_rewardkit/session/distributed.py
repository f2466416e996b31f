"""The controller's part under pytest-xdist: workers run the checks, and it hears the judges."""

import os
from collections.abc import Generator
from typing import Any

import pytest

from pytest_rewardkit.options import WORKER_VARIABLE
from pytest_rewardkit.scoring.fold import not_scored
from pytest_rewardkit.scoring.score import Score
from pytest_rewardkit.session import reports
from pytest_rewardkit.session.journal import Crashed, Ended, Failed
from pytest_rewardkit.session.nodes import read_judge_file
from pytest_rewardkit.session.run import crashed
from pytest_rewardkit.session.state import State
from pytest_rewardkit.session.supervisor import MAX_RESTARTS


class Controller:
    def __init__(self, state: State, config: pytest.Config) -> None:
        self._state = state
        self._planned: dict[str | None, Score] = {}
        self._pids: dict[str, int] = {}
        os.environ[WORKER_VARIABLE] = str(state.run.scratch)
        # A worker starts as `python -c`, which would import from the working directory.
        os.environ["PYTHONSAFEPATH"] = "1"
        if config.option.maxworkerrestart is None:
            config.option.maxworkerrestart = str(MAX_RESTARTS)

    def pytest_xdist_newgateway(self, gateway: Any) -> None:
        self._pids[gateway.id] = gateway.remote_exec(
            "import os; channel.send(os.getpid())"
        ).receive()

    def pytest_xdist_node_collection_finished(self) -> None:
        """No check has run yet, so this is when the evidence is read."""
        state, collected = self._state, self._state.journal.read().collected
        if state.plan or not collected or collected.errors:
            return
        state.plan = state.run.plan(collected)
        for component in collected.components:
            self._planned |= {score.nodeid: score for score in component.criteria}
            if component.criteria and component.kind != "programmatic":
                read_judge_file(state, component.file)
        if state.panels:
            state.desk.advance(0, agents=False)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if (
            report.failed
            and "Different tests were collected" in report.longreprtext
            and not self._state.journal.read().scores
        ):
            self._state.journal.write(
                Failed("the workers collected different tests; sort what is parametrized over")
            )

    def pytest_testnodedown(self, node: Any, error: object) -> None:
        state, pid = self._state, self._pids[node.gateway.id]
        if not error:
            return
        state.run.return_to(state.run.directory)  # where its replacement starts
        ledger = state.journal.read()
        if began := ledger.task_of(pid):
            state.journal.write(
                Crashed(began.task, "its process ended"), *[Ended(pid)] * len(ledger.running[pid])
            )
        if not state.plan or (began and began.task not in self._planned):
            # It died while collecting. The workers must agree on the items, so all start again.
            if state.supervised:
                os._exit(1)
            pytest.exit("a worker died while collecting")

    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport, sched: Any) -> None:
        journal = self._state.journal
        journal.write(Crashed(crashitem, "its process ended"))
        score = crashed(self._planned[crashitem], journal.read())
        report.longrepr = score.reason
        reports.attach(report, score)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        result = yield
        state = self._state
        if state.plan and state.panels:
            waves = state.plan.waves()
            for file in sorted(state.panels, key=waves.__getitem__):
                state.desk.advance(waves[file], agents=True)
                self._report(file, session)
        return result

    def _report(self, file: str, session: pytest.Session) -> None:
        state = self._state
        component = state.plan and state.plan.leaves[file].component
        assert component
        closed = state.closed_gates(file)
        session.testscollected += len(component.criteria)
        for planned in component.criteria:
            score = not_scored(planned, closed) if closed else state.desk.verdict(file, planned)
            path, _, name = (planned.nodeid or "").partition("::")
            line = state.panels[file].lines.get(planned.name, 1) - 1
            reports.announce(session.config.hook, (path, line, name), score)
