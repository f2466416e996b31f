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
from pathlib import Path

from pytest_rewardkit.sandbox import places
from pytest_rewardkit.sandbox.forks import fork
from pytest_rewardkit.sandbox.places import within
from pytest_rewardkit.sandbox.processes import is_alive
from pytest_rewardkit.session.journal import Heard, Journal
from pytest_rewardkit.session.run import Run

LOG = "judges.log"


def start(run: Run, *, warm: bool = False) -> tuple[int, int]:
    """Its process id, and a pipe that takes the names of dockets in the run's folder."""
    dockets, to_process = os.pipe()
    from_process, announcement = os.pipe()
    (run.scratch / LOG).touch()

    def orphan() -> None:
        os.write(announcement, b"%d" % fork(lambda: _serve(run, dockets, warm)))

    os.waitpid(fork(orphan), 0)
    pid = int(os.read(from_process, 32))
    for descriptor in (dockets, from_process, announcement):
        os.close(descriptor)
    return pid, to_process


def _serve(run: Run, dockets: int, warm: bool) -> None:
    os.setsid()
    _detach(run, keep=dockets)
    import asyncio

    from pytest_rewardkit.judges import client
    from pytest_rewardkit.judges.limits import Limits
    from pytest_rewardkit.judges.speaker import Court

    journal = Journal(run.scratch)
    if warm:
        client.litellm()

    async def hear(name: str, court: Court) -> None:
        key, docket = pickle.loads((run.scratch / name).read_bytes())
        (run.scratch / name).unlink()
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
        names = asyncio.StreamReader()
        with open(dockets, "rb", buffering=0) as pipe:
            await asyncio.get_running_loop().connect_read_pipe(
                lambda: asyncio.StreamReaderProtocol(names), pipe
            )
            async with asyncio.TaskGroup() as hearings:
                async for line in names:
                    hearings.create_task(hear(line.decode().strip(), court))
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


def _detach(run: Run, keep: int) -> None:
    """Let go of the session: its descriptors, its import path, and the workspace."""
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in map(int, os.listdir("/dev/fd")):
        if descriptor not in (keep, nowhere):
            with contextlib.suppress(OSError):  # closing it would let its number be reused
                os.dup2(nowhere, descriptor, inheritable=descriptor < 3)
    os.dup2(os.open(run.scratch / LOG, os.O_WRONLY | os.O_APPEND), 2)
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
    os.chdir(run.scratch)
    places.establish(run.places)
