"""What the plugins of one grading session share."""

import contextlib
import functools
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from os import _exit, getpid  # bound now: a test may mock those in `os`
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import pytest

from pytest_rewardkit.criteria.registry import Check, checks_of
from pytest_rewardkit.errors import SubmissionError, describe
from pytest_rewardkit.sandbox.processes import newest_pid
from pytest_rewardkit.scoring.fold import Fold
from pytest_rewardkit.scoring.plan import Plan
from pytest_rewardkit.scoring.score import Score
from pytest_rewardkit.session.journal import Began, Ended, Journal, Scaffolded
from pytest_rewardkit.session.run import Run
from pytest_rewardkit.session.surroundings import protect_streams, without_log_capture
from pytest_rewardkit.tree.layout import CONFTEST
from pytest_rewardkit.tree.loader import Loader

if TYPE_CHECKING:
    from pytest_rewardkit.judges.models import Panel
    from pytest_rewardkit.sandbox.views import Overlay
    from pytest_rewardkit.session.desk import Desk


@dataclass(eq=False)
class Entry:
    """One item as a criterion."""

    file: str
    planned: Score
    check: Check | None = None
    is_judged: bool = False
    isolated: bool = False
    asks_for_scoring: bool = True
    expected_to_fail: bool = False
    skipped_by_author: bool = False
    unbounded: bool = False  # its file is scored by weighted-sum
    wave: float = 0
    # Of the present attempt:
    result: Score | None = None
    failure: Score | None = None
    duration: float = 0
    view: "Overlay | None" = None
    rehearsing: bool = False

    def give(self, returned: object) -> None:
        self.result = self.planned.returned(returned, unbounded=self.unbounded)


_PATIENCE_SECONDS = 5
_NOT_LOADED_BY_BARE_PYTEST = ("fractions", "queue")
ENTRY = pytest.StashKey[Entry]()
STATE = pytest.StashKey["State"]()


class State:
    def __init__(self, run: Run, *, supervised: bool, is_worker: bool) -> None:
        self.run, self.supervised, self.is_worker = run, supervised, is_worker
        self.journal = Journal(run.scratch)
        self.earlier = Journal(run.scratch).read()  # what a restarted session must not do again
        self.pid = os.getpid()
        self.plan: Plan | None = None
        self.panels: dict[str, Panel] = {}
        self.interrupted = False  # by the user, as opposed to code that raises KeyboardInterrupt
        self.loader = _SessionLoader(self)

    @functools.cached_property
    def desk(self) -> "Desk":
        from pytest_rewardkit.session.desk import Desk

        return Desk(self)

    @contextlib.contextmanager
    def activated(self, config: pytest.Config) -> Iterator[None]:
        config.stash[STATE] = self
        self.config = config
        sys.path += self.run.held_path
        for name in _NOT_LOADED_BY_BARE_PYTEST:
            if os.path.isfile(self.run.settings.workspace / f"{name}.py"):
                sys.modules.pop(name, None)  # a test that asks for the submission's must get it
        with self.loader.installed(), self._noticing_interrupts():
            yield

    @contextlib.contextmanager
    def _noticing_interrupts(self) -> Iterator[None]:
        def notice(*_: object) -> None:
            self.interrupted = True
            raise KeyboardInterrupt

        if self.supervised or threading.current_thread() is not threading.main_thread():
            yield  # the supervisor gets the user's Ctrl-C
            return
        handler = signal.signal(signal.SIGINT, notice)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, handler)

    def closed_gates(self, file: str) -> list[str]:
        assert self.plan
        ledger = self.journal.read()
        fold = Fold(ledger.scores, {key for key, heard in ledger.verdicts.items() if heard.capped})
        return fold.closed_gates(self.plan.leaves[file])

    def await_gates(self, file: str) -> bool:
        """In a worker: wait for the checks that gate this file. Whether they alone decide."""
        assert self.plan
        gating = [leaf.component for gate in self.plan.leaves[file].gates for leaf in gate.leaves()]
        checked = [found for found in gating if found and found.kind == "programmatic"]
        needed = {score.nodeid for found in checked for score in found.criteria}
        busy = time.monotonic()
        while not needed <= (ledger := self.journal.read()).scores.keys():
            if any(ledger.running.values()):
                busy = time.monotonic()
            elif time.monotonic() - busy > _PATIENCE_SECONDS:
                return False  # after a crash, xdist may have queued them behind this item
            time.sleep(0.01)
        return len(checked) == len(gating)

    def release_held(self) -> None:
        for name, value in self.run.held_variables.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    @contextlib.contextmanager
    def watching(self, task: str) -> Iterator[None]:
        """Around the tree's code outside an item: if it ends the process, `task` is to blame."""
        protect_streams()
        began = Began(task)
        self.journal.write(began)
        try:
            yield
        finally:
            self.leave_if_forked()
            self.journal.write(Ended(), Scaffolded(range(began.after_pid + 1, newest_pid() + 1)))

    def as_failure(self, error: BaseException) -> BaseException:
        """pytest ends the session on these two. Only the user may do that."""
        if self.interrupted or "Quitting debugger" in str(error):
            return error
        return SubmissionError(f"it tried to end the session: {describe(error)}")

    def leave_if_forked(self) -> None:
        """Graded code may fork, and let the child return into pytest."""
        if getpid() != self.pid:
            _exit(0)


class _SessionLoader(Loader):
    """Leaves test files and conftests to pytest, and rewrites the asserts of the others."""

    def __init__(self, state: State) -> None:
        super().__init__(state.run.layout)
        self._state = state
        self.session: pytest.Session | None = None
        self.paths_of_others: set[str] = (
            set()
        )  # put on sys.path by files with criteria of their own

    def watched(self, file: str) -> contextlib.AbstractContextManager[None]:
        if cause := self._state.earlier.crashes.get(task := f"importing {file}"):
            raise SubmissionError(cause)
        return self._state.watching(task)

    def is_test_file(self, file: str) -> bool:
        return any(map(Path(file).match, self._state.config.getini("python_files")))

    def is_foreign(self, file: str) -> bool:
        not_ours = file not in self.layout.check_files or self.is_test_file(file)
        return not_ours or Path(file).name == CONFTEST

    def is_ignored(self, file: str) -> bool:
        path = self.layout.root / file
        inside = [found for found in (path, *path.parents) if self.layout.relative(found)]
        assert self.session
        hooks, config = self.session.gethookproxy, self._state.config
        return any(
            hooks(found.parent).pytest_ignore_collect(collection_path=found, config=config)
            for found in inside
        )

    def try_loading(self, file: str) -> None:
        if file not in self.modules and not self.is_ignored(file):
            super().try_loading(file)

    def execute(self, file: str) -> ModuleType:
        path, config, before = self.layout.root / file, self._state.config, self.added_paths()
        source = self.layout.sources.get(file, "")
        if path.name == CONFTEST and (conftest := config.pluginmanager.get_plugin(str(path))):
            return conftest  # type: ignore[no-any-return]
        if self.is_foreign(file):
            assert self.session
            module: ModuleType = pytest.Module.from_parent(self.session, path=path).obj
        else:
            rewriter = config.pluginmanager.rewrite_hook
            rewrites = "assert" in source and hasattr(rewriter, "exec_module")
            with without_log_capture():
                module = self.execute_with(file, rewriter if rewrites else None)
        if "sys.path" in source and checks_of(module):
            self.paths_of_others |= self.added_paths() - before
        return module
