"""Find and end processes, so that nothing which grading started outlives it."""

import contextlib
import os
import signal
import time
from collections.abc import Collection, Iterable, Iterator
from os import close as _close  # a test may mock those in `os`
from os import open as _open
from os import read as _read
from pathlib import Path

from pytest_rewardkit.sandbox import linux

_GIVE_UP_SECONDS = 10


def _stat(pid: int | str) -> list[str]:
    """The fields of /proc/PID/stat from the state on, or none if the process is gone."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].decode().split()
    except OSError:
        return []


def is_alive(pid: int) -> bool:
    if os.path.exists("/proc/self/stat"):
        return _stat(pid)[:1] not in ([], ["Z"])
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def descendants(root: int, spare: Collection[int] = ()) -> list[int]:
    """Parents come before their children. A spared process spares all below it."""
    children: dict[int, list[int]] = {}
    for entry in Path("/proc").glob("[0-9]*"):
        if fields := _stat(entry.name):
            children.setdefault(int(fields[1]), []).append(int(entry.name))
    found = [root]
    for pid in found:
        found += [child for child in children.pop(pid, ()) if child not in spare]
    return found[1:]


def newest_pid() -> int:
    """Process ids count up, so two of these bracket the processes that were started between."""
    try:
        descriptor = _open("/proc/loadavg", os.O_RDONLY)
    except OSError:
        return 0
    try:
        return int(_read(descriptor, 100).split()[-1])
    finally:
        _close(descriptor)


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def own_descendants(spare: Collection[int] = ()) -> list[int]:
    return descendants(os.getpid(), spare) if has_children() else []


def kill(pids: Iterable[int]) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)


def end_descendants(spare: Collection[int] = ()) -> None:
    give_up = time.monotonic() + _GIVE_UP_SECONDS
    while (strays := own_descendants(spare)) and time.monotonic() < give_up:
        for pid in strays:
            # A whole group at once, or a process that keeps forking stays ahead of the search.
            with contextlib.suppress(OSError):
                group = os.getpgid(pid)
                if group != os.getpgrp() and (group in strays or not is_alive(group)):
                    os.killpg(group, signal.SIGKILL)
        kill(strays)
        time.sleep(0.001)
        for pid in strays:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)


@contextlib.contextmanager
def contained() -> Iterator[None]:
    """Adopt whatever is started inside, daemons too, and end it on the way out."""
    earlier = set(own_descendants())
    linux.adopt_orphans()
    try:
        yield
    finally:
        end_descendants(earlier)
        linux.adopt_orphans(False)


def how_it_ended(returncode: int) -> str:
    if returncode >= 0:
        return f"exited with code {returncode}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-returncode, f'signal {-returncode}')}"
