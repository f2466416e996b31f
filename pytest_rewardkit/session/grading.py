"""The plugin of a grading session. It sets pytest up, registers the rest, and sums up."""

import contextlib
import gc
import hashlib
import os
import pickle
import sys
import tempfile
import threading
from collections.abc import Generator
from pathlib import Path

import pytest

from pytest_rewardkit import aliases
from pytest_rewardkit.judges.credentials import redact
from pytest_rewardkit.report.outcome import GRADER_ERROR_EXIT_CODE, Outcome
from pytest_rewardkit.report.summary import Line, summary
from pytest_rewardkit.sandbox import linux, places
from pytest_rewardkit.session import blame
from pytest_rewardkit.session.collection import Collection
from pytest_rewardkit.session.journal import Crashed, Failed, Finished
from pytest_rewardkit.session.markers import unknown_fixtures
from pytest_rewardkit.session.run import Run
from pytest_rewardkit.session.running import Running
from pytest_rewardkit.session.state import State
from pytest_rewardkit.startup import use_bytecode
from pytest_rewardkit.tree.layout import CONFTEST

RUN_FILE = "run"


class Grading:
    def __init__(
        self, run: Run, *, supervised: bool, grades: bool, is_worker: bool = False
    ) -> None:
        self._state = State(run, supervised=supervised, is_worker=is_worker)
        self._grades = grades
        self._outcome: Outcome | None = None

    @classmethod
    def in_worker(cls, scratch: Path) -> "Grading":
        run, supervised = pickle.loads((scratch / RUN_FILE).read_bytes())
        if supervised:
            linux.signal_when_parent_dies()
            # Before Python waits for threads: graded code may have left one that never ends.
            threading._register_atexit(os._exit, 0)  # type: ignore[attr-defined]
        return cls(run, supervised=supervised, grades=True, is_worker=True)

    def pytest_addoption(self, parser: pytest.Parser) -> None:
        self._parser = parser

    def _set_defaults(self, config: pytest.Config) -> None:
        """Declaring an ini key again changes its default, and leaves the author's value alone."""
        layout, addini = self._state.run.layout, self._parser.addini
        name = hashlib.sha256(os.fsencode(layout.root)).hexdigest()[:16]
        cache = Path(tempfile.gettempdir(), f"pytest-rewardkit-cache-{os.getuid()}", name)
        addini("cache_dir", "outside the tree, which may be read-only", default=str(cache))
        if asyncio := config.pluginmanager.get_plugin("asyncio"):
            own_runner = layout.mentions(r"mark\.(anyio|trio)")
            addini(
                "asyncio_mode", "no marker is needed", default="strict" if own_runner else "auto"
            )
            if as_if_unset := getattr(asyncio, "_MATCH_FIXTURE_SCOPE", None):  # from 1.5 on
                addini("asyncio_default_fixture_loop_scope", "or it warns", default=as_if_unset)

    @pytest.hookimpl(wrapper=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config
    ) -> Generator[None, object, object]:
        state = self._state
        aliases.install()
        use_bytecode()
        self._set_defaults(early_config)
        cleanup = contextlib.ExitStack()
        early_config.add_cleanup(cleanup.close)
        cleanup.enter_context(state.activated(early_config))
        cleanup.callback(places.establish, places.current())
        places.establish(state.run.places)
        cleanup.callback(setattr, sys, "dont_write_bytecode", sys.dont_write_bytecode)
        sys.dont_write_bytecode = True  # nothing is written into the tree or the workspace
        try:
            with state.watching(CONFTEST):
                return (yield)
        except BaseException as error:
            raise pytest.UsageError(self._blame_conftest(error)) from None

    def _blame_conftest(self, error: BaseException) -> str:
        fault = blame.at_import(error, CONFTEST, self._state)
        ours = isinstance(error, pytest.UsageError) or fault.status == "grader-error"
        self._state.journal.write(Failed(fault.reason) if ours else Crashed(CONFTEST, fault.reason))
        return fault.reason

    def hook_raised(self, error: BaseException) -> bool:
        """Whether it came from a hook of the tree, which may touch the submission too."""
        if from_tree := blame.began_in_tree(error, self._state) and not self._state.interrupted:
            self._blame_conftest(error)
        return from_tree

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.hook_raised(excinfo.value)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        if "Quitting debugger" not in str(excinfo.value):
            self.hook_raised(excinfo.value)  # `pytest.exit` arrives here

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionstart(self) -> Generator[None]:
        distributes = self._state.config.pluginmanager.has_plugin("dsession")
        with contextlib.nullcontext() if distributes else self._state.watching(CONFTEST):
            return (yield)

    pytest_collection_modifyitems = pytest_sessionstart

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        from pytest_rewardkit.session import fixtures

        state = self._state
        config.addinivalue_line(
            "markers",
            "reward(weight=1, name=None, optional=False, isolated=False): how a test is scored",
        )
        config.option.continue_on_collection_errors = True
        if not state.is_worker and self._grades and getattr(config.option, "tx", None):
            from pytest_rewardkit.session.distributed import Controller

            state.run.held_variables.setdefault("PYTHONSAFEPATH", os.environ.get("PYTHONSAFEPATH"))
            (state.run.scratch / RUN_FILE).write_bytes(pickle.dumps((state.run, state.supervised)))
            config.pluginmanager.register(Controller(state, config))
        else:
            state.release_held()
        for plugin in (Collection(state, config), Running(state), fixtures):
            config.pluginmanager.register(plugin)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        state = self._state
        ledger = state.journal.read()
        if state.is_worker or not self._grades or ledger.task_of(os.getpid()):
            return  # with a task still open, the supervisor blames it and starts again
        stopped_early = bool(session.shouldfail or session.shouldstop) or session.testsfailed >= (
            session.config.option.maxfail or 1e9
        )
        if (
            exitstatus in (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR)
            or (exitstatus == pytest.ExitCode.INTERRUPTED and not stopped_early)
        ) and not (CONFTEST in ledger.crashes or (ledger.collected and ledger.collected.errors)):
            cause = pytest.ExitCode(exitstatus).name.lower().replace("_", " ")
            state.journal.write(Failed(f"pytest stopped: {cause}"))
        state.journal.write(Finished(stopped_early))
        failed_anyway = session.exitstatus == pytest.ExitCode.TESTS_FAILED and not ledger.crashes
        self._outcome = state.run.outcome(state.journal.read())
        if self._outcome.plain and failed_anyway and not self._outcome.exit_code:
            # Such as a coverage threshold. Bare pytest's exit code would have given 0.
            state.journal.write(Crashed(CONFTEST, "a plugin or a conftest failed it"))
            self._outcome = state.run.outcome(state.journal.read())
        if self._outcome.rewards is None:
            session.exitstatus = GRADER_ERROR_EXIT_CODE
        if state.supervised:
            gc.freeze()  # pytest is about to collect several times, and this process to end

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> Generator[None]:
        if terminalreporter.config.option.durations is None:
            # pytest searches all of these for each failure, to show what its teardown printed.
            quiet = terminalreporter.stats.get("", [])
            quiet[:] = [report for report in quiet if "teardown" in str(report.sections)]
        yield
        state = self._state
        lines = summary(self._outcome) if self._outcome else [] if self._grades else self._preview()
        if lines:
            terminalreporter.section("reward")
        for text, colour in lines:
            terminalreporter.line(
                redact(text, state.run.secrets), **({colour: True} if colour else {})
            )
        if self._outcome and (finished := state.journal.read().finished):
            state.journal.write(Finished(finished.stopped_early, summarized=True))

    def _preview(self) -> list[Line]:
        """For --collect-only: what is wrong, or else what a run would spend."""
        state = self._state
        collected = state.journal.read().collected
        if collected and collected.errors:
            return [Line(f"grader error: {error}", "red") for error in collected.errors]
        warnings = [
            *(collected.warnings if collected else ()),
            *unknown_fixtures(state.loader.session),
        ]
        return [
            *(Line(f"warning: {warning}", "yellow") for warning in warnings),
            *map(Line, state.desk.forecast() if state.panels else ()),
        ]
