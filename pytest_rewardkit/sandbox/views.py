"""Views of a directory whose writes are thrown away."""

import contextlib
import dataclasses
import hashlib
import os
import re
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pytest_rewardkit.errors import GraderError
from pytest_rewardkit.sandbox import linux, places
from pytest_rewardkit.sandbox.forks import Child
from pytest_rewardkit.sandbox.places import within

T = TypeVar("T")
_Listing = dict[str, tuple[object, ...]]


@dataclass(frozen=True)
class Overlay:
    """A throw-away view of the workspace."""

    path: Path
    backend: str  # "overlayfs", "fuse-overlayfs" or "copy"
    _original: Path

    def changes(self) -> dict[str, str]:
        """Each path that differs from the real workspace: "added", "modified" or "deleted"."""
        return _differences(_listing(self._original), _listing(self.path))


@contextlib.contextmanager
def scratch_directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(
        prefix="rewardkit-", dir=places.current().scratch, ignore_cleanup_errors=True
    ) as directory:
        yield Path(directory)


@contextlib.contextmanager
def isolated(function: Callable[[Overlay], T]) -> Iterator[Child[T]]:
    """A child that runs `function` in a view of the workspace."""
    with scratch_directory() as scratch:
        yield Child(lambda: _in_view(function, scratch))


def _in_view(function: Callable[[Overlay], T], scratch: Path) -> T:
    outside = places.current()
    workspace, cwd = outside.workspace.resolve(), Path.cwd()
    try:
        linux.private_mounts()
    except OSError:
        view = Overlay(copy(workspace, scratch / workspace.name), "copy", workspace)
        inside = dataclasses.replace(outside, workspace=view.path, copied_from=outside.workspace)
    else:
        view = dataclasses.replace(cover(workspace, workspace, scratch), path=outside.workspace)
        inside = outside
        if os.geteuid():
            linux.drop_capabilities()  # or the check could read what its user cannot
    if within(cwd, workspace):
        os.chdir(view.path / cwd.relative_to(workspace))
    places.establish(inside)
    watch = _unchanged(workspace) if inside.copied_from else contextlib.nullcontext()
    with places.using(inside), watch:
        return function(view)


@contextlib.contextmanager
def _unchanged(workspace: Path) -> Iterator[None]:
    before = _listing(workspace, exact=True)
    yield
    if changed := _differences(before, _listing(workspace, exact=True)):
        raise GraderError(
            f"an isolated run wrote to the real workspace: {', '.join(list(changed)[:5])}. "
            "Mounts are not allowed here, so the view is a copy, which an absolute path goes past. "
            "Use paths under the workspace that the check is given"
        )


def cover(source: Path, target: Path, scratch: Path) -> Overlay:
    """Show `source` at `target`, keeping writes apart. Needs private mounts."""
    # The upper layer cannot be on overlayfs, which a container's root is.
    layers, lower = scratch / "layers", scratch / "lower"
    layers.mkdir()
    lower.mkdir()
    linux.mount("tmpfs", layers, "tmpfs")
    linux.bind(source, lower)
    linux.mount("", lower, flags=linux.MS_REC | linux.MS_PRIVATE)
    if not _has_mounts_below(source):  # an overlay would hide them
        for backend, mount in (("overlayfs", _mount_kernel), ("fuse-overlayfs", _mount_fuse)):
            upper, work = layers / f"{backend}-upper", layers / f"{backend}-work"
            upper.mkdir()
            work.mkdir()
            _copy_owner_and_mode(source, upper)
            with contextlib.suppress(OSError, subprocess.CalledProcessError):
                mount(f"lowerdir={lower},upperdir={upper},workdir={work}", target)
                return Overlay(target, backend, lower)
    linux.bind(copy(source, scratch / "copy", shown_at=target), target)
    return Overlay(target, "copy", lower)


def _mount_kernel(layers: str, target: Path) -> None:
    # Without redirect_dir a directory cannot be renamed; a user namespace is not allowed it.
    extra = "userxattr" if os.geteuid() else "redirect_dir=on"
    linux.mount("overlay", target, "overlay", options=f"{layers},{extra}")


def _mount_fuse(layers: str, target: Path) -> None:
    quiet = subprocess.DEVNULL
    subprocess.run(["fuse-overlayfs", "-o", layers, target], check=True, stdout=quiet, stderr=quiet)


def _copy_owner_and_mode(source: Path, target: Path) -> None:
    shutil.copymode(source, target)
    with contextlib.suppress(OSError):
        os.chown(target, source.stat().st_uid, source.stat().st_gid)


def _has_mounts_below(directory: Path) -> bool:
    for line in os.fsdecode(Path("/proc/self/mountinfo").read_bytes()).splitlines():
        point = re.sub(r"\\(\d{3})", lambda code: chr(int(code[1], 8)), line.split(" ")[4])
        if within(point, directory) and point != str(directory):
            return True
    return False


def copy(source: Path, target: Path, *, shown_at: Path | None = None) -> Path:
    """Copy a directory as it is: pipes, holes and owners too. Absolute links stay inside it."""
    copied = subprocess.run(["cp", "-a", f"{source}/.", target], capture_output=True, text=True)
    if copied.returncode:
        raise GraderError(f"cannot copy {source} for an isolated view: {copied.stderr[-500:]}")
    for name, entry in _walk(target):
        if entry.is_symlink() and within(destination := os.readlink(entry), source):
            os.unlink(entry)
            (target / name).symlink_to((shown_at or target) / os.path.relpath(destination, source))
    return target


def _walk(top: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    pending = [""]
    while pending:
        prefix = pending.pop()
        with contextlib.suppress(OSError), os.scandir(f"{top}/{prefix}") as entries:
            for entry in entries:
                yield prefix + entry.name, entry
                if entry.is_dir(follow_symlinks=False):
                    pending.append(f"{prefix}{entry.name}/")


def _listing(top: Path, *, exact: bool = False) -> _Listing:
    """`exact` adds the change time, which cannot be set back, and which a copy does not keep."""
    listing: _Listing = {}
    for name, entry in _walk(top):
        status = entry.stat(follow_symlinks=False)
        listing[name] = (status.st_mode,)
        if stat.S_ISLNK(status.st_mode):
            listing[name] += (os.path.basename(os.readlink(entry)),)
        elif not stat.S_ISDIR(status.st_mode):
            listing[name] += (status.st_size, status.st_mtime_ns, exact and status.st_ctime_ns)
    return listing


def _differences(before: _Listing, after: _Listing) -> dict[str, str]:
    return {
        name: "added" if name not in before else "modified" if name in after else "deleted"
        for name in sorted(before.keys() | after.keys())
        if before.get(name) != after.get(name)
    }


def content_digest(top: Path) -> str:
    """Of a directory, or of one file."""
    digest = hashlib.sha256(top.read_bytes() if top.is_file() else b"")
    for name, entry in sorted(_walk(top), key=lambda found: found[0]):
        content = os.readlink(entry) if entry.is_symlink() else ""
        if entry.is_file(follow_symlinks=False):
            with contextlib.suppress(OSError), open(entry, "rb") as file:
                content = hashlib.file_digest(file, "sha256").hexdigest()
        digest.update(ascii((name, entry.stat(follow_symlinks=False).st_mode, content)).encode())
    return digest.hexdigest()
