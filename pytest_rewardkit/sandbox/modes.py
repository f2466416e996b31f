"""Change permissions for as long as any `Worker` on this machine needs it.

This is the boundary where mounts are not allowed. The old mode is noted on disk, so that
concurrent workers do not undo each other's changes and a supervisor can tidy up after a crash.
"""

import contextlib
import fcntl
import hashlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from pytest_rewardkit.sandbox.files import locked

_NOTES = Path("/tmp/pytest-rewardkit-modes")


@contextlib.contextmanager
def changed(path: Path, *, add: int = 0, remove: int = 0) -> Iterator[None]:
    _NOTES.mkdir(mode=0o700, exist_ok=True)
    if not _notes_are_ours():
        raise PermissionError(f"{_NOTES} belongs to another user")
    note = _NOTES / hashlib.sha256(os.fsencode(path)).hexdigest()
    try:
        with contextlib.ExitStack() as held:
            with locked(_NOTES / ".lock"):
                held.enter_context(locked(note, fcntl.LOCK_SH))
                mode = stat.S_IMODE(path.stat().st_mode)
                if (wanted := mode & ~remove | add) != mode:
                    if not note.read_bytes():
                        note.write_bytes(b"%o %s" % (mode, os.fsencode(path)))
                    path.chmod(wanted)
            yield
    finally:
        restore_unused()


def restore_unused() -> None:
    if not _notes_are_ours():
        return
    with locked(_NOTES / ".lock"):
        for note in _NOTES.glob("[!.]*"):
            with contextlib.suppress(BlockingIOError), locked(note, fcntl.LOCK_EX | fcntl.LOCK_NB):
                mode, _, path = note.read_bytes().partition(b" ")
                if path:
                    with contextlib.suppress(OSError):
                        os.chmod(path, int(mode, 8))
                note.unlink()


def _notes_are_ours() -> bool:
    try:
        status = _NOTES.lstat()
    except OSError:
        return False
    return status.st_uid == os.geteuid() and status.st_mode == stat.S_IFDIR | 0o700
