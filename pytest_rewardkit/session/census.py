"""What collection found, and what it left unread, as the components of the plan."""

import fnmatch
from pathlib import Path
from posixpath import dirname, join

import pytest

from pytest_rewardkit.criteria.registry import checks_of
from pytest_rewardkit.scoring.plan import RULES_FILE, Component
from pytest_rewardkit.scoring.rules import Rule
from pytest_rewardkit.scoring.score import Score
from pytest_rewardkit.session.journal import Collected
from pytest_rewardkit.session.state import ENTRY, State
from pytest_rewardkit.tree import reading
from pytest_rewardkit.tree.layout import CONFTEST
from pytest_rewardkit.tree.strays import strays


class Census:
    def __init__(self, state: State, config: pytest.Config) -> None:
        self._state, self._layout = state, state.run.layout
        layout = self._layout
        self.graded = {*layout.check_files, *layout.judge_files, *layout.broken}
        self.run_by_checks = dict(reading.run_by_checks(layout))
        # A dimension may be called `build`, so these patterns are applied here, to plain tests.
        self._no_recurse = list(patterns := config.getini("norecursedirs"))
        patterns.clear()
        self.items: dict[str, list[pytest.Item]] = {}
        self.unloaded: dict[str, list[Score]] = {}
        self.visited: set[str] = set()
        self.seen: set[str] = set()  # also the items that a node id on the command line leaves out
        self.errors: list[str] = []

    def holds_no_tests(self, directory: Path) -> bool:
        session = self._state.loader.session
        assert session
        return any(
            fnmatch.fnmatch(str(folder), f"*/{pattern}")
            if "/" in pattern
            else fnmatch.fnmatch(folder.name, pattern)
            for folder in (directory, *directory.parents)
            if self._layout.relative(folder) and not session.isinitpath(folder, with_parents=True)
            for pattern in self._no_recurse
        )

    def candidates(self) -> list[str]:
        tests = filter(self._state.loader.is_test_file, self._layout.sources)
        graded = (
            file
            for file in self.graded
            if Path(file).name not in (CONFTEST, RULES_FILE) or file in self._layout.judge_files
        )
        return sorted({*graded, *tests})

    def _may_have_criteria(self, file: str) -> bool:
        loader, module = self._state.loader, self._state.loader.modules.get(file)
        if self._state.loader.is_ignored(file) or (
            file not in self.graded and self.holds_no_tests(self._layout.root / dirname(file))
        ):
            return False
        return module is None or loader.is_test_file(file) or bool(checks_of(module))

    def collected(self, session: pytest.Session) -> Collected:
        state, layout = self._state, self._layout
        selected: dict[str, dict[str | None, Score]] = {}
        for item in session.items:
            if entry := item.stash.get(ENTRY, None):
                selected.setdefault(entry.file, {})[item.nodeid] = entry.planned
        components = []
        for file in sorted({*self.items, *self.unloaded}):
            component = Component(
                file=file,
                criteria=[*self.unloaded.get(file, ()), *selected.get(file, {}).values()],
            )
            component.all_optional = (
                all(item.stash[ENTRY].planned.optional for item in self.items.get(file, ()))
                and file not in self.unloaded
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
                for items in self.items.values()
                for item in items
            )
            or any(
                (not state.loader.is_test_file(file) and file in self.graded)
                or reading.asks_for_scoring(layout.sources.get(file, ""))
                for file in self.unloaded
            )
        )
        # Under these two, pytest visits files whose items it then does not show us.
        config = session.config
        narrowed = config.getoption("lf", False) or any("::" in word for word in config.args)
        read = {*self.items, *self.unloaded} if narrowed else self.visited
        unread = [
            file for file in self.candidates() if file not in read and self._may_have_criteria(file)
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
                for file, runner in self.run_by_checks.items()
                if file not in self.items
            ),
            *(
                f"{file}: {warning}"
                for file, warning in strays(layout, state.loader.is_test_file)
                if not state.loader.is_ignored(file)
            ),
            *([] if unread or self.unloaded else state.loader.registry.unused()),
        ]
        return Collected(
            components=components,
            plain=plain,
            total=len(self.seen) + sum(map(len, self.unloaded.values())),
            files_left_out=len(unread),
            errors=list(dict.fromkeys(self.errors + broken_rules)),
            warnings=[warning.removeprefix(f"{layout.root}/") for warning in warnings],
            ignored_rules=ignored,
        )
