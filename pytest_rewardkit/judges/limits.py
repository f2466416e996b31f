"""Limits on requests in flight, calls and money. They hold across processes, through one folder."""

import asyncio
import contextlib
import fcntl
import functools
import json
import os
import weakref
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_rewardkit.errors import GraderError
from pytest_rewardkit.sandbox.files import locked
from pytest_rewardkit.sandbox.processes import is_alive
from pytest_rewardkit.settings import Settings

_POLL_SECONDS = 0.02


class NotAsked(GraderError):
    """The call was not made. Unlike a failed sample, this is never outvoted."""


class Slots:
    def __init__(self, folder: Path, name: str, count: int) -> None:
        self._files = [folder / f"{name}-{number}.lock" for number in range(count)]
        self._queue = asyncio.Semaphore(count)

    @contextlib.asynccontextmanager
    async def taken(self) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as held:
            if self._files:
                await held.enter_async_context(self._queue)
                while not any(_try_lock(file, held) for file in self._files):
                    await asyncio.sleep(_POLL_SECONDS)
            yield


def _try_lock(file: Path, held: contextlib.AsyncExitStack) -> bool:
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # graded code may empty /tmp
    try:
        held.enter_context(locked(file, fcntl.LOCK_EX | fcntl.LOCK_NB))
    except BlockingIOError:
        return False
    return True


@dataclass
class Charge:
    """What a call is counted at: the most that it could cost, until its cost is known."""

    usd: float


class Limits:
    def __init__(self, settings: Settings, folder: Path) -> None:
        self._folder = folder = settings.shared_limits or folder
        self._budget, self._max_calls = settings.budget, settings.max_calls
        self.llm = Slots(folder, "llm", settings.max_llm)
        self.agent = Slots(folder, "agent", settings.max_agent)

    @functools.cached_property
    def _account_file(self) -> int:
        """Kept open, so that graded code which empties /tmp does not renew the budget."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(self._folder / "account.json", os.O_RDWR | os.O_CREAT, 0o600)
        weakref.finalize(self, os.close, descriptor)
        return descriptor

    @contextlib.contextmanager
    def _account(self) -> Iterator[dict[str, Any]]:
        fcntl.flock(file := self._account_file, fcntl.LOCK_EX)
        try:
            text = os.pread(file, os.fstat(file).st_size, 0)
            account = json.loads(text or '{"calls": 0, "spent": 0, "held": {}}')
            yield account
            os.pwrite(file, json.dumps(account).encode().ljust(len(text)), 0)
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)

    def left(self) -> float | None:
        if self._budget is None:
            return None
        with self._account() as account:
            return float(self._budget - account["spent"])

    @contextlib.asynccontextmanager
    async def call(self, at_most: float | None) -> AsyncIterator[Charge]:
        """Admit one call. With no `at_most`, it may cost all that is left, so it runs alone."""
        if self._budget is None and self._max_calls is None:
            yield Charge(0)
            return
        ticket = f"{os.getpid()}:{os.urandom(4).hex()}"
        while (charge := self._admit(ticket, at_most)) is None:
            await asyncio.sleep(_POLL_SECONDS)
        try:
            yield charge
        finally:
            with self._account() as account:
                if account["held"].pop(ticket, None) is not None:
                    account["spent"] += charge.usd

    def _admit(self, ticket: str, at_most: float | None) -> Charge | None:
        with self._account() as account:
            if self._max_calls is not None and account["calls"] >= self._max_calls:
                raise NotAsked(f"--reward-max-calls={self._max_calls} is used up")
            needed = 0.0
            if self._budget is not None:
                for lost in [
                    held for held in account["held"] if not is_alive(int(held.split(":")[0]))
                ]:
                    account["spent"] += account["held"].pop(lost)
                left = self._budget - account["spent"]
                needed = left if at_most is None else at_most
                if needed > left or (at_most is None and left <= 0):
                    raise NotAsked(
                        f"--reward-budget={self._budget:g} would be passed: "
                        f"${account['spent']:.4f} is spent, and the next call could cost "
                        f"${max(needed, 0):.4f} or more"
                    )
                if account["held"] and needed + sum(account["held"].values()) > left:
                    return None  # those in flight may well cost less than they hold
            account["calls"] += 1
            account["held"][ticket] = needed
            return Charge(needed)
