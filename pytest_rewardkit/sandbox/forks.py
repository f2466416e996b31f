"""Run a function in a forked child, or under a time limit."""

import contextlib
import os
import pickle
import select
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from pytest_rewardkit.errors import SubmissionError
from pytest_rewardkit.sandbox import linux, processes

T = TypeVar("T")
_POLL_SECONDS = 0.1


class ChildDied(SubmissionError):
    """The child ended without an answer."""


def fork(body: Callable[[], int | None]) -> int:
    """Start a child that runs `body` and exits with what it returns, past any atexit hook."""
    _flush()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # about xdist's and debuggers' threads
        pid = os.fork()
    if pid:
        return pid
    code = 70
    try:
        signal.set_wakeup_fd(-1)
        code = body() or 0
    except BaseException:
        traceback.print_exc()
    finally:
        _flush()
        os._exit(code)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):  # graded code may have closed or replaced it
            stream.flush()


class Child(Generic[T]):
    """`function`, running in a child that takes everything it started down with it."""

    def __init__(self, function: Callable[[], T]) -> None:
        self._pipe, writer = os.pipe()
        self._received = bytearray()
        self._pid = fork(lambda: self._answer(function, writer))
        os.close(writer)
        os.set_blocking(self._pipe, False)

    @staticmethod
    def _answer(function: Callable[[], T], writer: int) -> None:
        linux.signal_when_parent_dies()
        pid = os.getpid()
        answer: tuple[Any, Exception | None]
        with processes.contained():
            try:
                answer = function(), None
            except Exception as error:
                answer = None, error
        if os.getpid() == pid:
            with open(writer, "wb") as pipe:
                pipe.write(pickle.dumps(answer))

    def _finished(self) -> bool:
        alive = processes.is_alive(self._pid)  # an orphan of its own may hold the pipe open
        try:
            while chunk := os.read(self._pipe, 1 << 20):
                self._received += chunk
        except BlockingIOError:
            return not alive
        return True

    def _end(self, finished: bool) -> int:
        os.close(self._pipe)
        if not finished:
            processes.kill([*processes.descendants(self._pid), self._pid])
        return os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])

    def _value(self, returncode: int) -> T:
        if returncode or not self._received:
            raise ChildDied(f"its process {processes.how_it_ended(returncode)}")
        value: T
        value, error = pickle.loads(self._received)
        if error:
            raise error
        return value

    def result(self, timeout: float | None = None) -> T:
        started, finished = time.monotonic(), False
        try:
            while not (finished := self._finished()):
                if timeout is not None and time.monotonic() - started > timeout:
                    raise TimeoutError
                select.select([self._pipe], [], [], _POLL_SECONDS)
        finally:
            returncode = self._end(finished)
        return self._value(returncode)

    async def awaited(self) -> T:
        import asyncio

        readable, finished = asyncio.Event(), False
        loop = asyncio.get_running_loop()
        loop.add_reader(self._pipe, readable.set)
        try:
            while not (finished := self._finished()):
                readable.clear()
                timer = loop.call_later(_POLL_SECONDS, readable.set)
                await readable.wait()
                timer.cancel()
        finally:
            loop.remove_reader(self._pipe)
            returncode = self._end(finished)
        return self._value(returncode)


class _Alarm(BaseException):
    """Not an Exception, so that no library mistakes it for one of its own."""


def bounded(function: Callable[[], T], seconds: float, what: str, *, in_c: bool = False) -> T:
    """Call `function` under a time limit. `in_c`: it may go for long without seeing a signal."""
    try:
        if in_c or threading.current_thread() is not threading.main_thread():
            return Child(function).result(seconds)
        return _under_alarm(function, seconds)
    except (TimeoutError, _Alarm):
        raise SubmissionError(f"{what} ran past the limit of {seconds:g} s") from None


def _under_alarm(function: Callable[[], T], seconds: float) -> T:
    def ring(*_: object) -> None:
        raise _Alarm

    handler = signal.signal(signal.SIGALRM, ring)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        return function()
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)
