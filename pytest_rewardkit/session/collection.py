"""Have pytest collect the tree, and put its items in order."""

import os
from collections.abc import Generator
from pathlib import Path

import msgspec
import pytest

from pytest_rewardkit.criteria.registry import Factory
from pytest_rewardkit.errors import ConfigError, SubmissionError
from pytest_rewardkit.sandbox.places import within
from pytest_rewardkit.scoring.plan import Plan
from pytest_rewardkit.session import blame, markers, skips
from pytest_rewardkit.session.census import Census
from pytest_rewardkit.session.journal import Collected
from pytest_rewardkit.session.nodes import JudgeFile, PythonFile
from pytest_rewardkit.session.run import NEVER_RAN
from pytest_rewardkit.session.state import ENTRY, State
from pytest_rewardkit.tree.layout import is_passed_over


class Collection:
    def __init__(self, state: State, config: pytest.Config) -> None:
        self._state, self._layout = state, state.run.layout
        self._census = Census(state, config)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._state.loader.session = session

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        """pytest gives up on all node ids if one is in a file that does not load."""
        config = session.config
        if config.pluginmanager.has_plugin("dsession"):
            return
        for position, argument in enumerate(config.args):
            path, separator, _ = argument.partition("::")
            file = self._layout.relative(Path(os.path.abspath(path))) if separator else None
            if file in self._layout.broken:
                config.args[position] = path
            elif file and file.endswith(".py") and file in self._layout.sources:
                try:
                    self._state.loader.load_after_predecessors(file)
                except BaseException:
                    config.args[position] = path

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        relative = self._layout.relative(collection_path)
        if relative in self._census.run_by_checks:
            return True
        if not relative or not collection_path.is_dir():
            return None
        if (
            is_passed_over(collection_path.name)
            or collection_path == self._state.run.settings.workspace
        ):
            return True
        needed = any(within(file, relative) for file in self._census.graded)
        return True if not needed and self._census.holds_no_tests(collection_path) else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makemodule(
        self, module_path: Path, parent: pytest.Collector
    ) -> PythonFile:
        module = PythonFile.from_parent(parent, path=module_path)
        module.has_tests = not self._census.holds_no_tests(module_path.parent)
        return module

    @pytest.hookimpl(wrapper=True)
    def pytest_collect_file(
        self, file_path: Path, parent: pytest.Collector
    ) -> Generator[None, list[pytest.Collector], list[pytest.Collector]]:
        found = yield
        file = self._layout.relative(file_path)
        if file not in self._census.graded:
            return [] if self._census.holds_no_tests(file_path.parent) else found
        if file_path.suffix != ".py":
            return [JudgeFile.from_parent(parent, path=file_path)]
        if not any(isinstance(node, PythonFile) for node in found):
            found.append(module := PythonFile.from_parent(parent, path=file_path))
            module.has_tests = False
        return found

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(
        self, collector: pytest.Collector, obj: object
    ) -> list[pytest.Item] | None:
        only_checks = isinstance(collector, PythonFile) and not collector.has_tests
        is_check = type(obj).__name__ == "function" and hasattr(obj, "stands_for_check")
        return [] if type(obj) is Factory or (only_checks and not is_check) else None

    @pytest.hookimpl(tryfirst=True, specname="pytest_make_collect_report")
    def pytest_make_collect_report_after_crash(self, collector: pytest.Collector) -> None:
        if cause := self._state.earlier.crashes.get(_task(collector)):
            raise SubmissionError(cause)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        relative = self._layout.relative(collector.path)
        if isinstance(collector, pytest.Session) or (
            relative is None and isinstance(collector, pytest.Directory)
        ):
            return (yield)
        relative = collector.path.name if relative is None else relative
        self._census.visited.add(relative)
        error: BaseException | None = None
        try:
            with self._state.watching(_task(collector)):
                report = yield
            call = getattr(report, "call", None)
            error = call.excinfo.value if call and call.excinfo else None
        except BaseException as escaped:  # pytest lets SystemExit and its like through
            if self._state.interrupted:
                raise
            error, report = escaped, pytest.CollectReport(collector.nodeid, "failed", None, [])
        if error is not None:
            self._not_loaded(collector, relative, error, report)
        self._census.seen.update(
            node.nodeid for node in report.result if isinstance(node, pytest.Item)
        )
        return report

    def _not_loaded(
        self,
        collector: pytest.Collector,
        relative: str,
        error: BaseException,
        report: pytest.CollectReport,
    ) -> None:
        score = blame.at_import(error, relative, self._state)
        if report.skipped:
            ignore = self._state.run.settings.skipped == "ignore"
            score = score.missing(f"skipped on import: {error}", "ignored" if ignore else "skipped")
        elif (
            score.status == "grader-error"
            or not isinstance(error, Exception)
            or not report.longrepr
        ):
            report.longrepr = score.reason
        if score.status == "grader-error":
            self._census.errors.append(score.reason)
        files = [relative]
        if isinstance(collector, pytest.Directory):  # its conftest
            files = [
                file for file in self._census.candidates() if not relative or within(file, relative)
            ]
        for file in files:
            self._census.visited.add(file)
            nodeid = collector.nodeid if file == relative else file
            if stand_ins := self._state.run.stand_ins(
                file, msgspec.structs.replace(score, nodeid=nodeid)
            ):
                self._census.unloaded.setdefault(file, []).extend(stand_ins)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        file = self._layout.relative(item.path) or item.path.name
        if ENTRY not in item.stash:
            try:
                item.stash[ENTRY] = markers.entry_for(item, file)
            except ConfigError as error:
                self._census.errors.append(str(error))
                return
        entry = item.stash[ENTRY]
        if isinstance(item, pytest.Function):
            declared = skips.declared_ignored(item, self._layout.sources.values())
            entry.skipped_by_author, entry.expected_to_fail = declared
        entry.planned = msgspec.structs.replace(
            entry.planned,
            nodeid=item.nodeid,
            status="ignored" if entry.skipped_by_author or entry.expected_to_fail else "errored",
            error=NEVER_RAN,
        )
        item.extra_keyword_matches.add(entry.planned.name)  # -k takes the name in the summary too
        self._census.items.setdefault(file, []).append(item)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        state = self._state
        collected = state.earlier.collected
        if collected is None:
            collected = self._census.collected(session)
            if not collected.errors:
                try:
                    state.run.plan(collected)
                except ConfigError as error:
                    collected.errors.append(str(error))
            state.journal.write(collected)
        if collected.errors:
            session.items.clear()
            return
        state.plan = state.run.plan(collected)
        self._arrange(session.items, state.plan, collected)

    def _arrange(self, items: list[pytest.Item], plan: Plan, collected: Collected) -> None:
        planned = {
            score.nodeid for component in collected.components for score in component.criteria
        }
        items[:] = [item for item in items if item.nodeid in planned]
        waves = plan.waves()
        for item in items:
            entry = item.stash[ENTRY]
            entry.unbounded = plan.leaves[entry.file].aggregation == "weighted-sum"
            entry.wave = waves[entry.file]
        items.sort(key=lambda item: (item.stash[ENTRY].wave, item.stash[ENTRY].is_judged))
        if self._state.is_worker:  # judges belong to the controller
            items[:] = [item for item in items if not item.stash[ENTRY].is_judged]


def _task(collector: pytest.Collector) -> str:
    return f"collecting {collector.nodeid or collector.name}"
