"""Change permissions for as long as any `Worker` on this machine needs it.

This is the boundary where mounts are not allowed. The old mode is noted on disk, so that
concurrent workers do not undo each other's changes and a supervisor can tidy up after a crash.
"""

import contextlib
import fcntl
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from pytest_rewardkit.sandbox.files import locked

_NOTES = Path("/run/pytest-rewardkit")  # not in /tmp, where a submission could take the name
_LOCK = _NOTES / ".lock"


def _note_on(path: str | Path) -> Path:
    """Not named by the path, which in an isolated view is another directory."""
    status = os.stat(path)
    return _NOTES / f"{status.st_dev}-{status.st_ino}"


@contextlib.contextmanager
def changed(path: Path, *, add: int = 0, remove: int = 0) -> Iterator[None]:
    _NOTES.mkdir(mode=0o700, exist_ok=True)
    note = _note_on(path)
    try:
        with contextlib.ExitStack() as held:
            with locked(_LOCK):
                held.enter_context(locked(note, fcntl.LOCK_SH))
                mode = stat.S_IMODE(path.stat().st_mode)
                if (wanted := mode & ~remove | add) != mode:
                    if not note.read_bytes():
                        note.write_bytes(b"%o %s" % (mode, os.fsencode(path)))
                    path.chmod(wanted)
            yield
    finally:
        restore_unused(note.name)


def restore_unused(pattern: str = "[!.]*") -> None:
    if not os.access(_NOTES, os.W_OK):
        return
    with locked(_LOCK):
        for note in _NOTES.glob(pattern):
            with contextlib.suppress(BlockingIOError), locked(note, fcntl.LOCK_EX | fcntl.LOCK_NB):
                mode, _, path = os.fsdecode(note.read_bytes()).partition(" ")
                with contextlib.suppress(OSError):
                    if _note_on(path) == note:
                        os.chmod(path, int(mode, 8))
                note.unlink()


def lacks(path: Path, bits: int) -> bool:
    """Now, or once another worker has put its mode back."""
    mode = path.stat().st_mode
    with contextlib.suppress(OSError), locked(_LOCK):
        mode = path.stat().st_mode
        if noted := _note_on(path).read_bytes().partition(b" ")[0]:
            mode &= int(noted, 8)
    return mode & bits != bits
