"""An agent that works in the real workspace has it to itself: a view would show its writes."""

import asyncio
import contextlib
import weakref
from collections.abc import AsyncIterator

from pytest_rewardkit.judges.limits import Limits


class Turns:
    def __init__(self) -> None:
        self._door, self._empty = asyncio.Lock(), asyncio.Event()
        self._inside = 0
        self._empty.set()

    @contextlib.asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        async with self._door:
            await self._empty.wait()
            yield

    @contextlib.asynccontextmanager
    async def together(self) -> AsyncIterator[None]:
        async with self._door:
            self._inside += 1
            self._empty.clear()
        try:
            yield
        finally:
            self._inside -= 1
            if not self._inside:
                self._empty.set()


_of_run: weakref.WeakKeyDictionary[Limits, Turns] = weakref.WeakKeyDictionary()


def shared_by(limits: Limits) -> Turns:
    return _of_run.setdefault(limits, Turns())
