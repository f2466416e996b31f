"""A throw-away picture of this machine's files, as the root of one process."""

import contextlib
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from pytest_rewardkit.errors import GraderError
from pytest_rewardkit.sandbox import linux, views
from pytest_rewardkit.sandbox.files import remove
from pytest_rewardkit.sandbox.places import within
from pytest_rewardkit.sandbox.scratch import TEMPORARY

_LIVE = ("proc", "sys", "dev", "run")  # devices and sockets do not work through an overlay


class Root:
    """Built beside the real root, in private mounts, until `enter` puts it in its place."""

    def __init__(self, scratch: Path, left_out: Iterable[Path], needed: Iterable[Path]) -> None:
        """Of the temporary directories, only the entries that hold a `needed` path are shown."""
        self._scratch, self._layers, self._root = scratch, scratch / "layers", scratch / "root"
        self._mount_points = linux.mount_points()
        self._own_devices: set[int] = set()
        self._count = 0
        for folder in (self._layers, self._root):
            self._empty(folder, "755")
        for top in set(Path("/").iterdir()).difference(left_out, TEMPORARY):
            self._show(top)
        for folder in TEMPORARY:
            if folder.is_dir() and not folder.is_symlink():
                self._empty(self.at(folder), "1777")
                inside = (path for path in needed if folder in path.parents)
                for name in {path.relative_to(folder).parts[0] for path in inside}:
                    self._show(folder / name)
        # Programs keep their caches there, and it may be on a mount of its own.
        with contextlib.suppress(OSError):
            if not self._is_own(self.at(home := Path(os.path.expanduser("~")).resolve())):
                self._overlay(home, self.at(home))

    def _is_own(self, target: Path) -> bool:
        return target.stat().st_dev in self._own_devices

    def at(self, path: Path) -> Path:
        return self._root / path.relative_to("/")

    def _empty(self, target: Path, mode: str) -> None:
        target.mkdir(exist_ok=True)
        linux.mount("tmpfs", target, "tmpfs", options=f"mode={mode}")
        self._own_devices.add(target.stat().st_dev)

    def _show(self, path: Path) -> None:
        target = self.at(path)
        if path.is_symlink():
            target.symlink_to(os.readlink(path))
        elif path.is_file():
            target.touch()
            linux.bind(path, target, read_only=True)
        elif path.is_dir():
            target.mkdir()
            if str(path).lstrip("/") in _LIVE or not self._overlay(path, target):
                linux.bind(path, target)

    def _overlay(self, path: Path, target: Path) -> bool:
        self._count += 1
        upper, work = (self._layers / f"{part}{self._count}" for part in ("upper", "work"))
        upper.mkdir(mode=0o755)
        work.mkdir()
        # The root of a user namespace is refused the first, as any other user is.
        renames = "redirect_dir=on" if _is_trusted(work) else "userxattr"
        try:
            shutil.copymode(path, upper)
            descriptor = os.open(path, os.O_PATH)  # its name might hold a comma or a colon
            try:
                layers = f"lowerdir=/proc/self/fd/{descriptor},upperdir={upper},workdir={work}"
                linux.mount("overlay", target, "overlay", options=f"{layers},{renames}")
            finally:
                os.close(descriptor)
        except OSError:
            return False
        self._own_devices.add(target.stat().st_dev)
        for point in sorted({point for point in self._mount_points if within(point, path)}):
            if point != path:
                with contextlib.suppress(FileNotFoundError, PermissionError):
                    linux.bind(point, self.at(point))
        return True

    def _own(self, place: Path) -> Path:
        """Where `place` is, given that making it there leaves the machine unchanged."""
        target = self.at(place)
        nearest = next(path for path in (target, *target.parents) if os.path.lexists(path))
        holder = nearest if nearest.is_dir() else nearest.parent
        if not (within(nearest.resolve(), self._root) and self._is_own(holder)):
            raise GraderError(f"cannot show the saved {place} without changing this machine")
        return target

    def place(self, source: Path, place: Path) -> None:
        """Show a saved file or directory at `place`. Writes to it are thrown away."""
        target = self._own(place)
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink() or not source.is_dir():
            copy_file(source, target)
            return
        target.mkdir(exist_ok=True)
        if any(source.iterdir()) or any(target.iterdir()):
            self._count += 1
            (scratch := self._scratch / str(self._count)).mkdir()
            views.cover(source.resolve(), target, scratch)
            self._own_devices.add(target.stat().st_dev)

    def share(self, source: Path, place: Path) -> None:
        """Show a directory at `place`. Writes to it are real."""
        self._own(place).mkdir(parents=True, exist_ok=True)
        linux.bind(source, self.at(place))

    def protect(self, path: Path) -> None:
        """Make an original read-only, if it shows without an overlay."""
        with contextlib.suppress(FileNotFoundError):
            if not self._is_own(target := self.at(path)):
                linux.bind(target, target, read_only=True)

    def enter(self) -> None:
        # After a bare chroot the kernel would refuse a user namespace to isolated checks.
        os.chdir(self._root)
        linux.mount(".", "/", flags=linux.MS_MOVE)
        os.chroot(".")
        os.chdir("/")


def _is_trusted(folder: Path) -> bool:
    try:
        os.setxattr(folder, "trusted.rewardkit", b"")
    except OSError:
        return False
    return True


def copy_file(source: Path, target: Path) -> None:
    """A link stays a link. What was not saved is not there."""
    remove(target)
    if os.path.lexists(source):
        shutil.copy2(source, target, follow_symlinks=False)
