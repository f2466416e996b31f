"""What all the processes of one run know about it, and the reward that follows from its journal."""

import contextlib
import os
import sys
import time
from dataclasses import dataclass, field
from os import chdir  # bound now: a test may mock it in `os`
from pathlib import Path
from posixpath import dirname

import msgspec

from pytest_rewardkit.errors import GraderError
from pytest_rewardkit.report import outputs
from pytest_rewardkit.report.outcome import Outcome, conclude
from pytest_rewardkit.sandbox.places import Places
from pytest_rewardkit.scoring.plan import Component, Plan, Planner, stem
from pytest_rewardkit.scoring.score import Score
from pytest_rewardkit.session.journal import Collected, Ledger
from pytest_rewardkit.settings import Settings
from pytest_rewardkit.tree import reading
from pytest_rewardkit.tree.layout import CONFTEST, Layout

DEADLINE = "--reward-deadline"  # the task under which the journal notes that it was reached
NEVER_RAN = "it was never run"


@dataclass
class Run:
    settings: Settings
    layout: Layout
    places: Places
    scratch: Path
    secrets: list[str]
    started: float = field(default_factory=time.monotonic)
    directory: str = field(default_factory=os.getcwd)
    owner: int = field(default_factory=os.getpid)
    import_path: list[str] = field(default_factory=lambda: list(sys.path))
    # Kept from pytest while it starts, and given back for the checks.
    held_variables: dict[str, str | None] = field(default_factory=dict)
    held_path: list[str] = field(default_factory=list)

    def return_to(self, directory: str) -> None:
        """pytest cannot go on without its first directory, which graded code may delete."""
        for wanted in dict.fromkeys((self.directory, directory)):
            with contextlib.suppress(OSError):
                try:
                    chdir(wanted)
                except FileNotFoundError:
                    os.makedirs(wanted)
                    chdir(wanted)

    def plan(self, collected: Collected) -> Plan:
        settings = self.settings
        rules = {
            where: found
            for where, found in self.layout.rules.items()
            if where not in collected.ignored_rules
        }
        return Planner(
            collected.components,
            rules,
            settings.aggregation,
            settings.only,
            collected.plain,
            settings.gates,
        ).plan()

    def stand_ins(self, file: str, missing: Score) -> list[Score]:
        """What a file that failed to load counts as. Its failure must not lift its penalties."""
        layout, source = self.layout, self.layout.sources.get(file, "")
        is_check_file = file in layout.check_files and file not in layout.test_files
        if is_check_file and "def test" not in source and reading.Source(source).is_helper():
            return []
        rules = layout.rules.get(dirname(file))
        rule = rules.scoring.get(stem(file)) if rules else None
        aggregation = (rule and rule.aggregation) or self.settings.aggregation
        if aggregation != "weighted-sum" or not (weight := reading.Source(source).penalties()):
            return [missing]
        return [missing, msgspec.structs.replace(missing, name="its penalties", weight=weight)]

    def outcome(self, ledger: Ledger) -> Outcome:
        collected = ledger.collected or self._nothing_collected(ledger)
        if ledger.collected and collected.plain and CONFTEST in ledger.crashes:
            failed = Score(name="the session", nodeid=CONFTEST).missing(ledger.crashes[CONFTEST])
            components = [*collected.components, Component(file="(pytest)", criteria=[failed])]
            collected = msgspec.structs.replace(collected, components=components)
        fatal = [*ledger.failures, *collected.errors]
        outcome = Outcome()
        try:
            if not collected.errors and (ledger.collected or not fatal):
                outcome = conclude(
                    self.plan(collected),
                    self._scores(ledger, collected),
                    ledger.verdicts,
                    self.settings,
                )
            if outcome.rewards and self.settings.out and self.settings.out.suffix == ".txt":
                # Gated keys too, or only the best submissions would meet this error.
                outputs.one_number(dict.fromkeys(outcome.keys, 0))
        except GraderError as error:
            fatal.append(str(error))
        if collected.total and not (fatal or outcome.selected):
            fatal, outcome.errors = [f"none of the {collected.total} criteria is selected"], []
        if fatal:
            outcome.rewards, outcome.errors = None, list(dict.fromkeys(fatal + outcome.errors))
        outcome.collected, outcome.files_left_out = collected.total, collected.files_left_out
        outcome.warnings[:0] = collected.warnings
        return outcome

    def _scores(self, ledger: Ledger, collected: Collected) -> dict[str, Score]:
        """The journal's, and for each criterion that has none there, the reason."""
        scores = dict(ledger.scores)
        deadline = ledger.crashes.get(DEADLINE)
        for component in collected.components:
            for planned in component.criteria:
                nodeid = planned.nodeid or ""
                if nodeid in scores or planned.error != NEVER_RAN:
                    continue
                if nodeid in ledger.crashes:
                    scores[nodeid] = crashed(planned, ledger)
                elif deadline and component.file in ledger.verdicts:
                    scores[nodeid] = judged(
                        planned, ledger.verdicts[component.file].scores[planned.name]
                    )
                elif deadline and component.file in ledger.submitted:
                    scores[nodeid] = planned.missing(
                        f"no verdict before {DEADLINE}", "grader-error"
                    )
                elif deadline:
                    scores[nodeid] = planned.missing(f"{DEADLINE} left it unrun")
                elif ledger.finished and ledger.finished.stopped_early:
                    scores[nodeid] = planned.missing("the session stopped at an earlier failure")
                elif ledger.finished and ledger.crashes:
                    scores[nodeid] = planned.missing("it was not collected again after a crash")
                elif ledger.finished:
                    scores[nodeid] = planned.missing(
                        "pytest ended without running it", "grader-error"
                    )
        return scores

    def _nothing_collected(self, ledger: Ledger) -> Collected:
        """A conftest failed, or time ran out in an import: each file is one missing score."""
        layout = self.layout
        cause = "; ".join(f"{task}: {cause}" for task, cause in ledger.crashes.items())
        files = dict.fromkeys([*layout.check_files, *layout.test_files, *layout.judge_files])
        components = [
            Component(file=file, criteria=criteria)
            for file in files
            if Path(file).name not in (CONFTEST, "__init__.py")
            if (criteria := self.stand_ins(file, Score(name=file, nodeid=file).missing(cause)))
        ]
        only_tests = {component.file for component in components} <= set(layout.test_files)
        if cause and not components:  # its tests have names that only pytest would have known
            components = [Component(file=CONFTEST, criteria=[Score(name=CONFTEST).missing(cause)])]
        return Collected(
            components=components,
            plain=only_tests and not (layout.rules or self.settings.aggregation),
            total=len(components),
            errors=list(layout.broken.values()),
        )


def crashed(planned: Score, ledger: Ledger) -> Score:
    if planned.status == "ignored":
        return planned
    nodeid = planned.nodeid or ""
    waiting = any(
        key.startswith(f"{nodeid}#") for key in ledger.submitted.keys() - ledger.verdicts.keys()
    )
    if waiting and "--reward-" in ledger.crashes[nodeid]:  # the time went to its `judge` fixture
        return planned.missing(f"no verdict: {ledger.crashes[nodeid]}", "grader-error")
    return planned.missing(ledger.crashes[nodeid])


def judged(planned: Score, verdict: Score) -> Score:
    return msgspec.structs.replace(verdict, nodeid=planned.nodeid)
