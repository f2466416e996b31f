"""The Linux system calls that Python 3.11 does not wrap. Elsewhere each raises OSError."""

import contextlib
import ctypes
import errno
import os
import re
import signal
from pathlib import Path

CLONE_NEWNS, CLONE_NEWUSER, CLONE_NEWPID = 0x20000, 0x10000000, 0x20000000
MS_RDONLY, MS_REMOUNT, MS_BIND, MS_MOVE, MS_REC, MS_PRIVATE = 1, 32, 4096, 8192, 16384, 1 << 18
_PR_SET_PDEATHSIG, _PR_CAPBSET_DROP, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 1, 24, 36, 38
_CAPABILITY_VERSION_3 = 0x20080522
_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE = 442, -100, 0x8000

_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: object) -> None:
    if not hasattr(_libc, "prctl"):
        raise OSError(errno.ENOSYS, f"{function} needs Linux")
    if getattr(_libc, function)(*arguments) != 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{function}: {os.strerror(number)}")


def _prctl(option: int, value: int) -> None:
    _call("prctl", option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def adopt_orphans(adopt: bool = True) -> None:
    with contextlib.suppress(OSError):
        _prctl(_PR_SET_CHILD_SUBREAPER, adopt)


def signal_when_parent_dies(number: int = signal.SIGKILL) -> None:
    with contextlib.suppress(OSError):
        _prctl(_PR_SET_PDEATHSIG, number)


def forbid_new_privileges() -> None:
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)


def drop_capabilities() -> None:
    _call("capset", (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)())


def empty_bounding_set() -> None:
    with contextlib.suppress(OSError):  # raised past the kernel's last capability
        for capability in range(64):
            _prctl(_PR_CAPBSET_DROP, capability)


def mount(
    source: str | Path, target: str | Path, kind: str = "", flags: int = 0, options: str = ""
) -> None:
    names = map(os.fsencode, (source, target, kind))
    _call("mount", *names, ctypes.c_ulong(flags), os.fsencode(options))


def bind(source: str | Path, target: str | Path, *, read_only: bool = False) -> None:
    mount(source, target, flags=MS_BIND | MS_REC)
    if read_only:
        # A user namespace may not clear these flags, so they are stated again.
        locked = os.statvfs(target).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
        mount("", target, flags=MS_BIND | MS_REMOUNT | MS_RDONLY | locked)


def set_read_only(target: str | Path, read_only: bool, *, below_too: bool = False) -> None:
    """Of a mount that exists. Needs Linux 5.12."""
    change = (ctypes.c_uint64 * 4)(read_only, not read_only)
    where = ctypes.c_long(_AT_FDCWD), os.fsencode(target), ctypes.c_long(_AT_RECURSIVE * below_too)
    _call("syscall", ctypes.c_long(_MOUNT_SETATTR), *where, change, ctypes.c_size_t(32))


def mount_points() -> list[Path]:
    table = os.fsdecode(Path("/proc/self/mounts").read_bytes())
    escaped = (line.split(" ")[1] for line in table.split("\n") if line)
    return [Path(re.sub(r"\\(\d{3})", lambda code: chr(int(code[1], 8)), name)) for name in escaped]


def unshare(flags: int) -> None:
    _call("unshare", flags)


def private_mounts(*, also: int = 0, as_id: int | None = None) -> None:
    """Give this process mounts of its own: as root, or else through a user namespace."""
    uid, gid = os.geteuid(), os.getegid()
    unshare(CLONE_NEWNS | also | (CLONE_NEWUSER if uid else 0))
    if uid:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{as_id or uid} {uid} 1")
        Path("/proc/self/gid_map").write_text(f"{as_id or gid} {gid} 1")
    mount("", "/", flags=MS_REC | MS_PRIVATE)
