"""Run the session in a child: restart it after a crash, and enforce the time limits.

This process imports no check file, so nothing that the submission does can stop it.
"""

import contextlib
import gc
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from pytest_rewardkit.sandbox import linux, processes
from pytest_rewardkit.sandbox.forks import fork
from pytest_rewardkit.session.journal import Began, Crashed, Ended, Failed, Journal, Ledger
from pytest_rewardkit.session.run import DEADLINE, Run
from pytest_rewardkit.tree.layout import CONFTEST, files_of

MAX_RESTARTS = 1000
_UNEXPLAINED_RESTARTS = 2
_TICK_SECONDS = 0.05
_ALLOCATIONS_PER_COLLECTION = 50_000  # items and reports all live on; the default wastes a fifth
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)


class Supervisor:
    def __init__(self, run: Run, journal: Journal) -> None:
        self._run, self._journal = run, journal
        self._session = 0
        self._stopped = False
        self._ticking = False
        self._earlier = set(processes.own_descendants())
        self._handlers: dict[int, Any] = {}

    def supervise(self, session: Callable[[bool], int]) -> int:
        """`session` is told whether it is a restart. Gives the last one's exit code."""
        unexplained, code = 0, 0
        for restarts in range(MAX_RESTARTS + 1):
            blamed = len(self._journal.read().crashes)
            code = self._watch(lambda: self._in_child(session, bool(restarts)))  # noqa: B023
            ledger = self._journal.read()
            if self._stopped or ledger.finished or ledger.failures:
                break
            ended = f"its process {processes.how_it_ended(code)}"
            if began := ledger.task_of(self._session):
                self._journal.write(Crashed(began.task, ended))
                self._end_processes_of(began, ledger)
            ledger = self._journal.read()
            unexplained += len(ledger.crashes) == blamed
            if unexplained > _UNEXPLAINED_RESTARTS:
                self._journal.write(Failed(f"the session keeps ending outside any check: {ended}"))
                break
            if CONFTEST in ledger.crashes or self._tree_was_changed():
                break
            self._end_scaffolding(ledger)
            task, cause = next(reversed(ledger.crashes.items()), ("the session", ended))
            print(f"\n{task}: {cause}. Going on with the rest.", flush=True)
        return code

    @contextlib.contextmanager
    def handling_signals(self) -> Iterator[None]:
        handlers: dict[int, Any] = {
            **dict.fromkeys(_STOP_SIGNALS, self._stop),
            signal.SIGALRM: self._tick,
        }
        self._handlers = {
            number: signal.signal(number, handler) for number, handler in handlers.items()
        }
        try:
            yield
        finally:
            self._restore_signals()

    def _restore_signals(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def _in_child(self, session: Callable[[bool], int], restarted: bool) -> int:
        self._restore_signals()
        linux.signal_when_parent_dies()
        if not os.isatty(0):
            os.setpgid(0, 0)  # so that a script's `kill 0` does not reach the supervisor
        return session(restarted)

    def _watch(self, body: Callable[[], int]) -> int:
        settings = self._run.settings
        gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
        self._session = fork(body)
        if self._stopped:
            processes.kill([self._session])
        if limited := settings.timeout or settings.deadline:
            signal.setitimer(signal.ITIMER_REAL, _TICK_SECONDS, _TICK_SECONDS)
        try:
            # Adopted orphans are reaped on the way, unless our caller has children to wait for.
            while (ended := os.waitpid(self._session if self._earlier else -1, 0))[
                0
            ] != self._session:
                pass
        finally:
            if limited:
                signal.setitimer(signal.ITIMER_REAL, 0)
        return os.waitstatus_to_exitcode(ended[1])

    def _stop(self, number: int, _frame: object) -> None:
        self._journal.write(Failed(f"grading was interrupted by {signal.Signals(number).name}"))
        self._stopped = True
        if self._session in processes.own_descendants() or sys.platform != "linux":
            processes.kill(filter(None, [self._session]))

    def _tick(self, *_: object) -> None:
        if self._ticking or self._stopped:
            return
        self._ticking = True
        try:
            self._enforce_limits(self._journal.read(), time.monotonic())
        finally:
            self._ticking = False

    def _enforce_limits(self, ledger: Ledger, now: float) -> None:
        timeout, deadline = self._run.settings.timeout, self._run.settings.deadline
        running = list(filter(None, map(ledger.task_of, ledger.running)))
        # Some time is kept back for ending processes and writing the files.
        if deadline and now - self._run.started > deadline - min(1.5, deadline / 5):
            cause = f"it was still running at {DEADLINE}={deadline:g}"
            self._journal.write(
                *(Crashed(began.task, cause) for began in running), Crashed(DEADLINE, "reached")
            )
            self._stopped = True
            processes.kill([self._session])
            return
        for began in running if timeout else ():
            if now - began.time > (timeout or 0) and processes.is_alive(began.pid):
                cause = f"it ran past --reward-timeout={timeout:g}"
                self._journal.write(
                    Crashed(began.task, cause), *[Ended(began.pid)] * len(ledger.running[began.pid])
                )
                ours = processes.descendants(began.pid, spare=set(ledger.submitted.values()))
                processes.kill([began.pid, *(pid for pid in ours if pid > began.after_pid)])

    def _strays(self, ledger: Ledger) -> list[int]:
        return processes.own_descendants({*self._earlier, *ledger.submitted.values()})

    def _end_processes_of(self, began: Began, ledger: Ledger) -> None:
        """What the crashed item started goes with it. An earlier check's server stays."""
        processes.kill(pid for pid in self._strays(ledger) if pid > began.after_pid)

    def _end_scaffolding(self, ledger: Ledger) -> None:
        ranges, workers = ledger.scaffolding, ledger.running
        processes.kill(
            pid
            for pid in self._strays(ledger)
            if pid in workers or any(pid in started for started in ranges)
        )
        self._journal.write(*(Ended(pid) for pid, tasks in workers.items() for _ in tasks))

    def _tree_was_changed(self) -> bool:
        """A restart would load the tree again, and with it whatever the submission wrote there."""
        layout, settings = self._run.layout, self._run.settings
        if layout.root == settings.workspace:
            return False
        code = (".py", ".ini", ".cfg", ".toml")
        now = {file for file in files_of(layout.root, [settings.workspace]) if file.endswith(code)}
        before = {file for file in layout.stamps if file.endswith(code)}
        return now != before or not all(
            layout.stamps[file].still_holds(layout.root / file) for file in now
        )
