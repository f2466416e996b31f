"""What is in a directory, to tell later whether it has changed."""

import contextlib
import hashlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

Listing = dict[str, tuple[int, ...]]


def walk(top: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Every entry that can be reached, with its path from `top`. Links are not followed."""
    pending = [""]
    while pending:
        prefix = pending.pop()
        try:
            entries = list(os.scandir(f"{top}/{prefix}"))
        except OSError:
            continue
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                pending.append(f"{prefix}{entry.name}/")
            yield prefix + entry.name, entry


def listing(top: Path) -> Listing:
    found: Listing = {}
    for name, entry in walk(top):
        with contextlib.suppress(OSError):
            status = entry.stat(follow_symlinks=False)
            found[name] = (status.st_mode,)
            if not stat.S_ISDIR(status.st_mode):  # the change time cannot be set back
                found[name] += (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return found


def differences(before: Listing, after: Listing) -> dict[str, str]:
    return {
        name: "added" if name not in before else "modified" if name in after else "deleted"
        for name in sorted(before.keys() | after.keys())
        if before.get(name) != after.get(name)
    }


def content_digest(top: Path) -> str:
    """Of a directory, or of one file."""
    digest = hashlib.sha256(_content(top.resolve()).encode())
    for name in sorted(name for name, _ in walk(top)):
        digest.update(ascii((name, _content(top / name))).encode())
    return digest.hexdigest()


def _content(path: Path) -> str:
    try:
        mode = path.lstat().st_mode
        if stat.S_ISREG(mode):
            with path.open("rb") as file:
                return f"{mode} {hashlib.file_digest(file, 'sha256').hexdigest()}"
        return os.readlink(path) if stat.S_ISLNK(mode) else str(stat.S_IFMT(mode))
    except OSError:
        return ""
