"""Collect the tree, and turn what was collected into the plan."""

import fnmatch
import os
from collections.abc import Generator
from pathlib import Path
from posixpath import dirname, join

import msgspec
import pytest

from pytest_rewardkit.criteria.registry import Factory, checks_of
from pytest_rewardkit.errors import ConfigError, SubmissionError
from pytest_rewardkit.sandbox.places import within
from pytest_rewardkit.scoring.plan import RULES_FILE, Component, Plan
from pytest_rewardkit.scoring.rules import Rule
from pytest_rewardkit.scoring.score import Score
from pytest_rewardkit.session import blame, markers, skips
from pytest_rewardkit.session.journal import Collected
from pytest_rewardkit.session.nodes import JudgeFile, PythonFile
from pytest_rewardkit.session.run import NEVER_RAN
from pytest_rewardkit.session.state import ENTRY, State
from pytest_rewardkit.tree import reading
from pytest_rewardkit.tree.layout import CONFTEST, is_passed_over
from pytest_rewardkit.tree.strays import strays


class Collection:
    def __init__(self, state: State, config: pytest.Config) -> None:
        self._state, self._layout = state, state.run.layout
        layout = self._layout
        self._graded = {*layout.check_files, *layout.judge_files, *layout.broken}
        self._run_by_checks = reading.run_by_checks(layout)
        # A dimension may be called `build`, so these patterns are applied here, to plain tests.
        self._no_recurse = list(patterns := config.getini("norecursedirs"))
        patterns.clear()
        self._items: dict[str, list[pytest.Item]] = {}
        self._unloaded: dict[str, list[Score]] = {}
        self._visited: set[str] = set()
        self._seen: set[str] = set()  # also the items that a node id on the command line leaves out
        self._errors: list[str] = []

    def _holds_no_tests(self, directory: Path) -> bool:
        return any(
            fnmatch.fnmatch(str(folder), f"*/{pattern}")
            if "/" in pattern
            else fnmatch.fnmatch(folder.name, pattern)
            for folder in (directory, *directory.parents)
            if self._layout.relative(folder)
            and not self._session.isinitpath(folder, with_parents=True)
            for pattern in self._no_recurse
        )

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = self._state.loader.session = session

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
        if relative in self._run_by_checks:
            return True
        if not relative or not collection_path.is_dir():
            return None
        if (
            is_passed_over(collection_path.name)
            or collection_path == self._state.run.settings.workspace
        ):
            return True
        needed = any(within(file, relative) for file in self._graded)
        return True if not needed and self._holds_no_tests(collection_path) else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makemodule(
        self, module_path: Path, parent: pytest.Collector
    ) -> PythonFile:
        module = PythonFile.from_parent(parent, path=module_path)
        module.has_tests = not self._holds_no_tests(module_path.parent)
        return module

    @pytest.hookimpl(wrapper=True)
    def pytest_collect_file(
        self, file_path: Path, parent: pytest.Collector
    ) -> Generator[None, list[pytest.Collector], list[pytest.Collector]]:
        found = yield
        file = self._layout.relative(file_path)
        if file not in self._graded:
            return [] if self._holds_no_tests(file_path.parent) else found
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
        self._visited.add(relative)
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
        self._seen.update(node.nodeid for node in report.result if isinstance(node, pytest.Item))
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
            self._errors.append(score.reason)
        files = [relative]
        if isinstance(collector, pytest.Directory):  # its conftest
            files = [file for file in self._candidates() if not relative or within(file, relative)]
        for file in files:
            self._visited.add(file)
            nodeid = collector.nodeid if file == relative else file
            if stand_ins := self._state.run.stand_ins(
                file, msgspec.structs.replace(score, nodeid=nodeid)
            ):
                self._unloaded.setdefault(file, []).extend(stand_ins)

    def _candidates(self) -> list[str]:
        tests = filter(self._state.loader.is_test_file, self._layout.sources)
        graded = (
            file
            for file in self._graded
            if Path(file).name not in (CONFTEST, RULES_FILE) or file in self._layout.judge_files
        )
        return sorted({*graded, *tests})

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        file = self._layout.relative(item.path) or item.path.name
        if ENTRY not in item.stash:
            try:
                item.stash[ENTRY] = markers.entry_for(item, file)
            except ConfigError as error:
                self._errors.append(str(error))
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
        self._items.setdefault(file, []).append(item)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        state = self._state
        collected = state.earlier.collected
        if collected is None:
            collected = self._collected(session)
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

    def _collected(self, session: pytest.Session) -> Collected:
        state, layout = self._state, self._layout
        selected: dict[str, dict[str | None, Score]] = {}
        for item in session.items:
            if entry := item.stash.get(ENTRY, None):
                selected.setdefault(entry.file, {})[item.nodeid] = entry.planned
        components = []
        for file in sorted({*self._items, *self._unloaded}):
            component = Component(
                file=file,
                criteria=[*self._unloaded.get(file, ()), *selected.get(file, {}).values()],
            )
            component.all_optional = (
                all(item.stash[ENTRY].planned.optional for item in self._items.get(file, ()))
                and file not in self._unloaded
            )
            if panel := state.panels.get(file):
                component.kind, component.rule, component.weight = (
                    panel.kind,
                    panel.rule,
                    panel.weight,
                )
            elif file in layout.judge_files:
                component.rule = Rule()
            components.append(component)
        ignored = {
            where
            for where in layout.rules
            if self._state.loader.is_ignored(join(where, RULES_FILE))
        }
        plain = not (
            layout.rules.keys() - ignored
            or state.run.settings.aggregation
            or any(
                item.stash[ENTRY].asks_for_scoring
                for items in self._items.values()
                for item in items
            )
            or any(
                (not state.loader.is_test_file(file) and file in self._graded)
                or reading.asks_for_scoring(layout.sources.get(file, ""))
                for file in self._unloaded
            )
        )
        # Under these two, pytest visits files whose items it then does not show us.
        config = session.config
        narrowed = config.getoption("lf", False) or any("::" in word for word in config.args)
        read = {*self._items, *self._unloaded} if narrowed else self._visited
        unread = [
            file
            for file in self._candidates()
            if file not in read and self._may_have_criteria(file)
        ]
        if not plain:  # their names are valid in reward.toml, and decide whether the tree is flat
            components += [
                Component(file=file, rule=Rule() if file in layout.judge_files else None)
                for file in unread
            ]
        broken_rules = [
            error
            for file, error in layout.broken.items()
            if file.endswith(RULES_FILE) and not self._state.loader.is_ignored(file)
        ]
        warnings = [
            *state.loader.registry.warnings,
            *(
                f"{file}: {runner} runs these tests, so they are no criteria of their own"
                for file, runner in self._run_by_checks.items()
                if file not in self._items
            ),
            *(
                f"{file}: {warning}"
                for file, warning in strays(layout, state.loader.is_test_file)
                if not state.loader.is_ignored(file)
            ),
            *([] if unread or self._unloaded else state.loader.registry.unused()),
        ]
        return Collected(
            components=components,
            plain=plain,
            total=len(self._seen) + sum(map(len, self._unloaded.values())),
            files_left_out=len(unread),
            errors=list(dict.fromkeys(self._errors + broken_rules)),
            warnings=[warning.removeprefix(f"{layout.root}/") for warning in warnings],
            ignored_rules=ignored,
        )

    def _may_have_criteria(self, file: str) -> bool:
        loader, module = self._state.loader, self._state.loader.modules.get(file)
        if self._state.loader.is_ignored(file) or (
            file not in self._graded and self._holds_no_tests(self._layout.root / dirname(file))
        ):
            return False
        return module is None or loader.is_test_file(file) or bool(checks_of(module))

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
