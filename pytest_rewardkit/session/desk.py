"""Hand judges their evidence when their turn comes, and wait for the verdicts."""

import functools
import time
from collections.abc import Iterator

import msgspec

from pytest_rewardkit.errors import GraderError
from pytest_rewardkit.judges.credentials import redact
from pytest_rewardkit.judges.docket import Docket, without_verdict
from pytest_rewardkit.judges.models import AgentJudge, LLMJudge, Panel, Verdicts
from pytest_rewardkit.sandbox.processes import is_alive
from pytest_rewardkit.scoring.score import Score
from pytest_rewardkit.session.journal import Heard, Submitted
from pytest_rewardkit.session.judge_process import JudgeProcess
from pytest_rewardkit.session.run import judged
from pytest_rewardkit.session.state import State

_POLL_SECONDS = 0.005


class Desk:
    def __init__(self, state: State) -> None:
        self._state = state
        self._process: JudgeProcess | None = None
        self._panels: dict[str, Panel] = {}  # by key
        self._reached: tuple[float, bool] | None = None

    @functools.cached_property
    def _unsent(self) -> dict[str, Panel]:
        """By file, each with only its selected criteria."""
        plan, unsent = self._state.plan, {}
        for file, panel in self._state.panels.items():
            component = plan.leaves[file].component if plan and file in plan.leaves else None
            if component and component.criteria:
                unsent[file] = panel.only([score.name for score in component.criteria])
        return unsent

    def advance(self, wave: float, *, agents: bool) -> None:
        """Start each judge whose gates are open. `agents`: this wave's checks are done."""
        if self._reached == (wave, agents) or not self._unsent:
            return
        self._reached, state = (wave, agents), self._state
        assert state.plan
        waves, due = state.plan.waves(), []
        for panel in list(self._unsent.values()):
            self._panels[panel.file], stage = panel, state.plan.stages[panel.file]
            if isinstance(panel.judge, AgentJudge) and not (agents and waves[panel.file] <= wave):
                continue
            if panel.file in state.journal.read().submitted:  # before the session crashed
                del self._unsent[panel.file]
            elif stage <= wave and not state.closed_gates(panel.file):
                due.append(self._unsent.pop(panel.file))
        for panel in due:
            self.submit(panel.file, Docket.of(panel))
        if any(isinstance(panel.judge, LLMJudge) for panel in self._unsent.values()):
            self.expect_calls()

    def expect_calls(self) -> None:
        """Start before the checks, and import litellm beside them unless the cache may spare it."""
        run = self._state.run
        self._process = self._process or JudgeProcess(run, warm=not run.settings.cache)

    def submit(self, key: str, docket: Docket) -> None:
        state = self._state
        self._panels[key] = docket.panel
        if self._process is None or not is_alive(self._process.pid):
            self._process = JudgeProcess(state.run)
        state.journal.write(Submitted(key, self._process.pid))
        self._process.send(key, docket)

    def is_settled(self, key: str) -> bool:
        ledger = self._state.journal.read()
        return key in ledger.verdicts or not is_alive(ledger.submitted[key])

    def wait(self, key: str) -> Verdicts:
        journal = self._state.journal
        while not self.is_settled(key):
            time.sleep(_POLL_SECONDS)
        if key not in journal.read().verdicts:
            log = self._process.last_words() if self._process else ""
            said = redact(log, self._state.run.secrets)[-500:]
            cause = GraderError(f"the judges' process ended without a verdict. {said}")
            journal.write(Heard(key, without_verdict(self._panels[key], cause)))
        return journal.read().verdicts[key]

    def verdict(self, file: str, planned: Score) -> Score:
        verdicts = self.wait(file)
        return msgspec.structs.replace(
            judged(planned, verdicts.scores[planned.name]),
            duration=verdicts.details.get("duration"),
        )

    def forecast(self) -> Iterator[str]:
        from pytest_rewardkit.judges.forecast import forecast

        return forecast(self._unsent.values())
