"""Check files and judge files as collectors, and their criteria as items."""

import re
import traceback
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from posixpath import dirname
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

import pytest

from pytest_rewardkit.criteria.registry import Check, checks_of
from pytest_rewardkit.errors import ConfigError, SubmissionError
from pytest_rewardkit.judges.credentials import redact
from pytest_rewardkit.sandbox import places
from pytest_rewardkit.session.state import ENTRY, STATE, Entry, State
from pytest_rewardkit.session.surroundings import without_log_capture

if TYPE_CHECKING:
    from pytest_rewardkit.judges.models import Panel

_FRAMEWORK = ("_pytest", "pluggy", "pytest_")
_Item = TypeVar("_Item", bound=pytest.Item)
Location = tuple[Path, int, str]


class _Names:
    """Item names that are unique in their file, and that a command line can select."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._copies = dict.fromkeys(taken, 1)

    def of(self, label: str) -> str:
        printable = (
            label
            if label.isprintable()
            else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in label)
        )
        head, bracket, rest = printable.partition("[")
        name = first = re.sub(":{2,}", ":", head).rstrip(":") + bracket + rest
        while name in self._copies:
            self._copies[first] += 1
            copy = self._copies[first]
            name = f"{first[:-1]}-{copy}]" if first.endswith("]") else f"{first}[{copy}]"
        self._copies[name] = 1
        return name


class PythonFile(pytest.Module):
    """A check file, a test file, or both."""

    has_tests = True

    def _getobj(self) -> ModuleType:
        state = self.config.stash[STATE]
        file = state.run.layout.relative(self.path)
        if not file:
            raise ConfigError(f"{self.path} is outside the tests tree, {state.run.layout.root}")
        if file in state.run.layout.broken:
            raise ConfigError(state.run.layout.broken[file])
        state.loader.enter(dirname(file))
        if file in state.run.layout.check_files:
            return state.loader.load_after_predecessors(file)
        return state.loader.load(file)

    def collect(self) -> list[pytest.Item | pytest.Collector]:
        state = self.config.stash[STATE]
        checks = checks_of(self.obj)
        file = state.run.layout.relative(self.path) or ""
        # An item that pytest need not give fixtures to costs half as much.
        with_fixtures = "pytest" in vars(self.obj) or "fixture" in state.run.layout.sources.get(
            file, ""
        )
        with_fixtures |= any(
            (folder / "conftest.py").exists()
            for folder in self.path.parents
            if state.run.layout.relative(folder) is not None
        )
        nodes = list(super().collect()) if self.has_tests or with_fixtures else []
        if not checks:
            return nodes
        lines = {node: node.reportinfo()[1] or 0 for node in nodes}  # type: ignore[union-attr]
        names = _Names(node.name for node in nodes)
        for check in checks:
            name = names.of(check.label)
            if with_fixtures or check.is_async:
                items = self._as_function(name, check)
            else:
                items = [CheckItem.from_parent(self, name=name)]
            for item in map(_known_to_last_failed, items):
                item.stash[ENTRY] = Entry(file, check.planned, check, isolated=check.isolated)
                item.reportinfo = _constant((self.path, check.line - 1, item.name))  # type: ignore[method-assign]
                lines[item] = check.line - 1
        return sorted(lines, key=lines.__getitem__) if nodes else list(lines)

    def _as_function(self, name: str, check: Check) -> list[pytest.Item]:
        """Through pytest's own hook, so that fixtures and pytest-asyncio apply."""

        def run(request: pytest.FixtureRequest) -> None:
            __tracebackhide__ = True
            with without_log_capture():
                request.node.stash[ENTRY].give(check(_workspace_for(check)))

        async def run_async(request: pytest.FixtureRequest) -> None:
            __tracebackhide__ = True
            with without_log_capture():
                request.node.stash[ENTRY].give(await check(_workspace_for(check)))

        function: Any = run_async if check.is_async else run
        function.__test__ = function.stands_for_check = True
        function.pytestmark = getattr(check.function, "pytestmark", [])
        missing = object()
        shadowed = vars(self.obj).get(name, missing)
        setattr(self.obj, name, function)
        try:
            items: list[pytest.Item] = self.ihook.pytest_pycollect_makeitem(
                collector=self, name=name, obj=function
            )
            return items
        finally:
            if shadowed is missing:
                delattr(self.obj, name)
            else:
                setattr(self.obj, name, shadowed)


def _known_to_last_failed(item: _Item) -> _Item:
    """From 9.2 on, pytest's --lf finds `name[argument]` only if its id was parsed as such."""
    if hasattr(item, "id") and "[" in item.name:
        item._id = item.id.parse(item.nodeid)
    return item


def _constant(location: Location) -> Callable[[], Location]:
    return lambda: location


def _workspace_for(check: Check) -> Path:
    here = places.current()
    if not here.had_workspace and check.uses_workspace:
        here.require_workspace()
    return here.workspace


class CheckItem(pytest.Item):
    def runtest(self) -> None:
        __tracebackhide__ = True
        entry = self.stash[ENTRY]
        assert entry.check
        try:
            with without_log_capture():
                entry.give(entry.check(_workspace_for(entry.check)))
        except (KeyboardInterrupt, pytest.exit.Exception) as error:
            raise self.config.stash[STATE].as_failure(error) from None
        if entry.result and not entry.result.passed and self.config.option.usepdb:
            pytest.fail(entry.result.reason or f"scored {entry.result.value:g}", pytrace=False)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> str:
        """A plain traceback from the check on: pytest's own costs far more than a check does."""
        error = excinfo.value
        if isinstance(error, SubmissionError | pytest.fail.Exception):
            return str(error)
        start = excinfo.tb
        while start.tb_next and start.tb_frame.f_globals.get("__name__", "").startswith(_FRAMEWORK):
            start = start.tb_next
        text = "".join(traceback.format_exception(type(error), error, start))
        return redact(text, self.config.stash[STATE].run.secrets)


class JudgeFile(pytest.File):
    def collect(self) -> Iterator["JudgeItem"]:
        state = self.config.stash[STATE]
        file = state.run.layout.relative(self.path) or ""
        panel = read_judge_file(state, file)
        names = _Names()
        for name in panel.criteria:
            item = JudgeItem.from_parent(self, name=names.of(name))
            item.stash[ENTRY] = Entry(file, panel.planned(name), is_judged=True)
            item.line = panel.lines.get(name, 1)
            yield _known_to_last_failed(item)


def read_judge_file(state: State, file: str) -> "Panel":
    layout = state.run.layout
    if file in layout.broken:
        raise ConfigError(layout.broken[file])
    from pytest_rewardkit.judges.config import read_panel

    for other in layout.check_files:
        if "register_agent" in layout.sources[other]:
            state.loader.try_loading(other)
    state.panels[file] = read_panel(
        file, layout.judge_files[file], state.run.settings, layout.sources[file]
    )
    return state.panels[file]


class JudgeItem(pytest.Item):
    line = 1

    def runtest(self) -> None:
        raise NotImplementedError("a verdict is waited for and reported, not run")

    def reportinfo(self) -> Location:
        return self.path, self.line - 1, self.name
