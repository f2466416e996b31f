"""The process that hears all of a session's judges, on one event loop.

It alone imports litellm, so that the import overlaps the checks. It outlives a session that
crashes, so no verdict is paid for twice.
"""

import contextlib
import os
import pickle
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from pytest_rewardkit.judges.docket import Docket
from pytest_rewardkit.sandbox import places
from pytest_rewardkit.sandbox.forks import fork
from pytest_rewardkit.sandbox.places import within
from pytest_rewardkit.sandbox.processes import is_alive
from pytest_rewardkit.session.journal import Heard, Journal
from pytest_rewardkit.session.run import Run

_LENGTH_BYTES = 8
_LAST_WORDS = 10_000


class JudgeProcess:
    """Its files have no names, so they outlive graded code that empties /tmp."""

    def __init__(self, run: Run, *, warm: bool = False) -> None:
        # Dockets go through a file, since a pipe would block while the process imports litellm.
        self._dockets, self._log = _nameless_file(run.scratch), _nameless_file(run.scratch)
        journal = Journal(run.scratch).descriptor()
        bell, self._bell = os.pipe()
        from_process, announcement = os.pipe()

        def serve() -> None:
            os.setsid()
            _detach(run, self._log, keep=(bell, self._dockets, journal))
            _serve(run, bell, self._dockets, warm)

        def orphan() -> None:
            os.write(announcement, b"%d" % fork(serve))

        os.waitpid(fork(orphan), 0)
        self.pid = int(os.read(from_process, 32))
        for descriptor in (bell, from_process, announcement):
            os.close(descriptor)

    def send(self, key: str, docket: Docket) -> None:
        body = pickle.dumps((key, docket))
        with open(self._dockets, "ab", closefd=False) as file:
            file.write(len(body).to_bytes(_LENGTH_BYTES) + body)
        os.write(self._bell, b"\n")

    def last_words(self) -> str:
        start = max(0, os.fstat(self._log).st_size - _LAST_WORDS)
        return os.pread(self._log, _LAST_WORDS, start).decode(errors="replace")


def _nameless_file(folder: Path) -> int:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = folder / os.urandom(8).hex()
    descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_EXCL, 0o600)
    path.unlink()
    return descriptor


def _received(file: int) -> Iterator[tuple[str, Docket]]:
    offset = 0
    while True:
        length = int.from_bytes(os.pread(file, _LENGTH_BYTES, offset))
        offset += _LENGTH_BYTES + length
        yield pickle.loads(os.pread(file, length, offset - length))


def _serve(run: Run, bell: int, dockets: int, warm: bool) -> None:
    """`bell` gets a line for each docket."""
    import asyncio

    from pytest_rewardkit.judges import client
    from pytest_rewardkit.judges.limits import Limits
    from pytest_rewardkit.judges.speaker import Court

    journal = Journal(run.scratch)
    if warm:
        client.litellm()

    async def hear(key: str, docket: Docket, court: Court) -> None:
        began = time.monotonic()
        verdicts = await docket.heard(court)
        verdicts.details["duration"] = round(time.monotonic() - began, 3)
        journal.write(Heard(key, verdicts))

    async def watch_supervisor() -> None:
        while is_alive(run.owner):
            await asyncio.sleep(0.5)
        os.killpg(0, signal.SIGKILL)

    async def serve() -> None:
        court = Court(run.settings, Limits(run.settings, run.scratch), run.secrets)
        watch = asyncio.create_task(watch_supervisor())
        rings, received = asyncio.StreamReader(), _received(dockets)
        with open(bell, "rb", buffering=0) as pipe:
            await asyncio.get_running_loop().connect_read_pipe(
                lambda: asyncio.StreamReaderProtocol(rings), pipe
            )
            async with asyncio.TaskGroup() as hearings:
                async for _ in rings:
                    hearings.create_task(hear(*next(received), court))
        watch.cancel()

    asyncio.run(serve())


def _forget_modules_of(workspace: Path) -> None:
    """A submission may be named like one of litellm's dependencies, or be a fork of one."""
    installed = [entry for entry in sys.path if within(entry, workspace)]
    for name, module in list(sys.modules.items()):
        file = str(getattr(module, "__dict__", {}).get("__file__"))
        is_ours = name.startswith("pytest_rewardkit") or any(within(file, at) for at in installed)
        if within(file, workspace) and not is_ours:
            del sys.modules[name]


def _detach(run: Run, log: int, keep: tuple[int, ...]) -> None:
    """Let go of the session: its descriptors, its import path, and the workspace."""
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in map(int, os.listdir("/dev/fd")):
        if descriptor not in (*keep, log, nowhere):
            with contextlib.suppress(OSError):  # closing it would let its number be reused
                os.dup2(nowhere, descriptor, inheritable=descriptor < 3)
    os.dup2(log, 2)
    sys.stdout = sys.stderr = open(2, "w", closefd=False)  # noqa: SIM115
    workspace = run.places.workspace
    sys.path[:] = [
        entry for entry in run.import_path if os.path.abspath(entry) != str(workspace) and entry
    ]
    _forget_modules_of(workspace)
    # pytest's finder and the tree's would be asked about each of litellm's 2,500 modules.
    sys.meta_path[:] = [
        finder
        for finder in sys.meta_path
        if type(finder).__name__ not in ("AssertionRewritingHook", "_SessionLoader")
    ]
    sys.dont_write_bytecode = bool(sys.flags.dont_write_bytecode)
    os.chdir("/")
    places.establish(run.places)
