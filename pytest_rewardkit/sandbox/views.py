"""Views of a directory whose writes are thrown away."""

import contextlib
import dataclasses
import glob
import os
import re
import shutil
import stat
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from pytest_rewardkit.errors import GraderError, SubmissionError
from pytest_rewardkit.sandbox import linux, places, processes
from pytest_rewardkit.sandbox.forks import Child
from pytest_rewardkit.sandbox.listings import Listing, differences, listing, walk
from pytest_rewardkit.sandbox.places import within
from pytest_rewardkit.sandbox.scratch import scratch_directory

T = TypeVar("T")
_SYSTEM_PATH = f"/usr/local/bin:{os.defpath}"  # the task's own may lead into the workspace
# What `cp` says of a file that is odd in itself, as opposed to a disk that is full or broken.
_ODD_FILE = re.compile("File name too long|cannot create special file")
_UNREADABLE_OR_GONE = ("Permission denied", "No such file or directory")


@dataclass(frozen=True)
class Overlay:
    """A throw-away view of the workspace."""

    path: Path
    backend: str  # "overlayfs", "fuse-overlayfs" or "copy"
    _at_start: Callable[[], Listing] = field(repr=False)

    def changes(self) -> dict[str, str]:
        """Each path that differs from the real workspace: "added", "modified" or "deleted"."""
        return differences(self._at_start(), listing(self.path))


@contextlib.contextmanager
def isolated(function: Callable[[Overlay], T]) -> Iterator[Child[T]]:
    """A child that runs `function` in a view of the workspace."""
    places.current().require_workspace()
    workspace = places.current().workspace.resolve()
    if not workspace.is_dir():
        raise SubmissionError("the workspace was deleted")
    # A Worker must reach a copy, but not the layers, which show the real workspace again.
    with scratch_directory() as layers, scratch_directory(for_workers=True) as copies:
        if within(layers, workspace):
            raise GraderError(f"an isolated view of {workspace} needs a TMPDIR outside it")
        yield Child(lambda: _keep_view(function, workspace, layers, copies))


def _keep_view(function: Callable[[Overlay], T], workspace: Path, layers: Path, copies: Path) -> T:
    """This process runs no graded code, so it can tidy up after one that crashes."""
    here, cwd, before = places.current(), workspace, None
    with contextlib.suppress(FileNotFoundError):
        cwd = Path.cwd()
    try:
        if _has_private_mounts():
            view = dataclasses.replace(cover(workspace, workspace, layers), path=here.workspace)
            if os.geteuid():
                linux.drop_capabilities()  # or the check could read what its user cannot
        else:
            view = _of_copy(copy(workspace, copies / workspace.name))
            here = dataclasses.replace(here, workspace=view.path, copied_from=here.workspace)
            before = listing(workspace)
        if within(cwd, workspace):
            os.chdir(view.path / cwd.relative_to(workspace))
    except OSError as error:
        raise GraderError(f"cannot make an isolated view: {error}") from None
    places.establish(here)
    try:
        with processes.contained(), places.using(here):
            return Child(lambda: function(view)).result()
    finally:
        if before is not None:
            _require_unchanged(workspace, before, view.path)


def _has_private_mounts() -> bool:
    try:
        linux.private_mounts()
    except OSError:
        return False
    return True


def _of_copy(path: Path) -> Overlay:
    return Overlay(path, "copy", listing(path).copy)


def excuse(name: Path) -> None:
    """In a copy: the grader itself changes this file of the real workspace, for a while."""
    with _excuses(places.current().workspace).open("ab") as file:
        file.write(os.fsencode(name) + b"\0")


def _excuses(copied: Path) -> Path:
    return copied.with_name(f"{copied.name}-excuses")


def _require_unchanged(workspace: Path, before: Listing, copied: Path) -> None:
    logs, excused = places.current().logs, []
    with contextlib.suppress(FileNotFoundError):
        excused = os.fsdecode(_excuses(copied).read_bytes()).split("\0")
    changed = [
        name
        for name in differences(before, listing(workspace))
        # Python writes the first for a mere import; the second are the grader's own.
        if "__pycache__" not in name.split("/")
        and name not in excused
        and not (logs and within(logs, workspace) and within(workspace / name, logs))
    ]
    # All of the view's processes have ended, so these are others', such as a server's log.
    in_use = _open_for_writing() if changed else set()
    if changed := [name for name in changed if str(workspace / name) not in in_use]:
        raise GraderError(
            f"the real workspace was written to during an isolated run: {', '.join(changed[:5])}. "
            "Mounts are not allowed here, so the view is a copy, which an absolute path goes past. "
            "Use paths under the workspace that the check is given"
        )


def _open_for_writing() -> set[str]:
    paths = set()
    for link in glob.glob("/proc/[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            if os.lstat(link).st_mode & stat.S_IWUSR:
                paths.add(os.readlink(link))
    return paths


def cover(source: Path, target: Path, scratch: Path) -> Overlay:
    """Show `source` at `target`, keeping writes apart. Needs private mounts."""
    if not (_has_mounts_below(source) or _has_unmapped_owners(source)):
        # The upper layer cannot be on overlayfs, which a container's root is.
        layers, lower = scratch / "layers", scratch / "lower"
        layers.mkdir()
        lower.mkdir()
        linux.mount("tmpfs", layers, "tmpfs")
        linux.bind(source, lower)
        for backend, mount in _MOUNTS:
            upper, work = layers / f"{mount.__name__}-upper", layers / f"{mount.__name__}-work"
            upper.mkdir()
            work.mkdir()
            _copy_owner_and_mode(source, upper)
            with contextlib.suppress(OSError, subprocess.CalledProcessError):
                mount(f"lowerdir={lower},upperdir={upper},workdir={work}", work, target)
                return Overlay(target, backend, lambda: listing(lower))
    linux.bind(copy(source, scratch / "copy", shown_at=target), target)
    return _of_copy(target)


def _mount_as_root(layers: str, work: Path, target: Path) -> None:
    os.setxattr(work, "trusted.rewardkit", b"")  # refused to the root of a user namespace
    # Without redirect_dir a directory cannot be renamed.
    linux.mount("overlay", target, "overlay", options=f"{layers},redirect_dir=on")


def _mount_as_user(layers: str, work: Path, target: Path) -> None:
    # Before Linux 6.6 tmpfs has none: the mount would succeed, and `rm -r` fail.
    os.setxattr(work, "user.rewardkit", b"")
    linux.mount("overlay", target, "overlay", options=f"{layers},userxattr")


def _mount_fuse(layers: str, work: Path, target: Path) -> None:
    quiet = subprocess.DEVNULL
    command = ["fuse-overlayfs", "-o", layers, str(target)]
    subprocess.run(
        command, env={"PATH": _SYSTEM_PATH}, check=True, stdin=quiet, stdout=quiet, stderr=quiet
    )


_MOUNTS = (
    ("overlayfs", _mount_as_root),
    ("overlayfs", _mount_as_user),
    ("fuse-overlayfs", _mount_fuse),
)


def _copy_owner_and_mode(source: Path, target: Path) -> None:
    shutil.copymode(source, target)
    with contextlib.suppress(OSError):
        os.chown(target, source.stat().st_uid, source.stat().st_gid)


def _has_mounts_below(directory: Path) -> bool:
    """An overlay would hide them."""
    return any(directory in point.parents for point in linux.mount_points())


def _has_unmapped_owners(directory: Path) -> bool:
    """In a user namespace an overlay cannot write to what another user or group owns."""
    own = (os.geteuid(), os.getegid())
    return bool(own[0]) and any(
        (status.st_uid, status.st_gid) != own
        for status in map(os.lstat, (directory, *directory.iterdir()))
    )


def copy(source: Path, target: Path, *, shown_at: Path | None = None) -> Path:
    """Copy a directory as it is: pipes, holes and owners too. Links lead where they did."""
    target.mkdir(parents=True, exist_ok=True)
    copied = subprocess.run(
        ["cp", "-a", f"{source}/.", target],
        env={"PATH": _SYSTEM_PATH, "LC_ALL": "C"},
        capture_output=True,
        errors="replace",
    )
    complaints = copied.stderr.splitlines() if copied.returncode else []
    serious = [line for line in complaints if not line.endswith(_UNREADABLE_OR_GONE)]
    if serious or (copied.returncode and not complaints):
        fault = SubmissionError if serious and all(map(_ODD_FILE.search, serious)) else GraderError
        raise fault(f"cannot copy {source} for an isolated view: {copied.stderr[-500:]}")
    for name, _ in walk(source) if complaints else ():
        if not os.path.lexists(target / name):  # it stays there, and stays unreadable
            with contextlib.suppress(OSError):
                (target / name).touch(mode=0)
    for name, entry in walk(target):
        if entry.is_symlink():
            _redirect(name, source, target, shown_at or target)
    return target


def _redirect(name: str, source: Path, target: Path, shown_at: Path) -> None:
    """An absolute link into `source`, or a relative one out of it, would change its meaning."""
    with contextlib.suppress(OSError):
        text = (link := target / name).readlink()
        meant, reached = (
            os.path.normpath((top / name).parent / text) for top in (source, shown_at)
        )
        if within(meant, source):
            meant = str(shown_at / os.path.relpath(meant, source))
        if meant != reached:
            link.unlink()
            link.symlink_to(meant)
