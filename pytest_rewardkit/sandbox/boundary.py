"""The boundary around a `Worker`'s command: another user, for whom private paths are shut."""

import contextlib
import os
import resource
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_rewardkit.sandbox import linux, modes
from pytest_rewardkit.sandbox.places import within

# Below 65,536, which is all that a rootless container maps.
_FIRST_ID, _IDS = 61_000, 4_000
_MAX_PROCESSES = 4096
_OTHERS = stat.S_IRWXG | stat.S_IRWXO


@dataclass
class Boundary:
    """Made in a child process of the grader, which it changes for good."""

    private: list[Path]
    workspace: Path
    home: Path

    def __post_init__(self) -> None:
        self.id = _FIRST_ID + os.getpid() % _IDS
        self._grader = os.getppid()
        self._root = os.geteuid() == 0

    @contextlib.contextmanager
    def raised(self) -> Iterator[None]:
        with contextlib.ExitStack() as changes:
            if self._root:
                for path in (self.home, *self.home.rglob("*")):
                    os.chown(path, self.id, self.id, follow_symlinks=False)
            try:
                linux.private_mounts(also=0 if self._root else linux.CLONE_NEWPID, as_id=self.id)
            except OSError as error:
                if not self._root:
                    raise OSError(
                        f"it needs root or a user namespace, and this system refuses one ({error})"
                    ) from None
                self._by_permissions(changes)
            else:
                self._by_mounts()
            if self._root and self.workspace.is_dir() and self.workspace.stat().st_mode & 5 != 5:
                changes.enter_context(modes.changed(self.workspace, add=5))
            yield

    def _wanted(self) -> list[Path]:
        return [path for path in (self.workspace, self.home) if path.is_dir()]

    def _by_mounts(self) -> None:
        kept = {path: os.open(path, os.O_PATH) for path in self._wanted()}
        for path in sorted(self.private, reverse=True):
            if path.is_dir():
                passable = any(within(wanted, path) for wanted in kept)
                linux.mount("tmpfs", path, "tmpfs", options="mode=111" if passable else "mode=0")
            elif path.exists():
                os.close(os.open(shut := self.home / ".shut", os.O_CREAT, 0))
                linux.bind(shut, path, read_only=True)
                shut.unlink()
        os.umask(0o022)
        for path, descriptor in kept.items():
            # A closed directory above it, such as /root, is replaced by an empty one.
            for parent in reversed(path.parents):
                if self._root and parent.exists() and not parent.stat().st_mode & stat.S_IXOTH:
                    linux.mount("tmpfs", parent, "tmpfs", options="mode=755")
            hidden = not path.exists()
            path.mkdir(parents=True, exist_ok=True)
            source = f"/proc/self/fd/{descriptor}" if hidden else path
            linux.bind(source, path, read_only=path == self.workspace)

    def _by_permissions(self, changes: contextlib.ExitStack) -> None:
        above = {parent for path in self._wanted() for parent in path.parents}
        for path in self.private:
            if path.exists() and path.stat().st_mode & _OTHERS:
                changes.enter_context(modes.changed(path, remove=_OTHERS))
            # Who may write to a directory may rename what is in it, unless it is sticky.
            for parent in path.parents:
                if parent.exists() and parent.stat().st_mode & stat.S_IWOTH:
                    changes.enter_context(modes.changed(parent, add=stat.S_ISVTX))
        for parent in above.difference(self.private):
            changes.enter_context(modes.changed(parent, add=stat.S_IXOTH))

    def cross(self) -> None:
        """Become the worker's user, and prove the boundary from the inside."""
        linux.forbid_new_privileges()
        linux.empty_bounding_set()
        if self._root:
            resource.setrlimit(resource.RLIMIT_NPROC, (_MAX_PROCESSES, _MAX_PROCESSES))
            os.setgroups([])
            os.setresgid(self.id, self.id, self.id)
            os.setresuid(self.id, self.id, self.id)
        else:
            with contextlib.suppress(OSError):  # refused where parts of /proc are masked
                linux.mount("proc", "/proc", "proc")
        linux.drop_capabilities()
        linux.signal_when_parent_dies()
        os.chdir(self.home)
        if 0 in (*os.getresuid(), *os.getresgid()):
            raise OSError("the command would still run as root")
        for path in self.private:
            if os.access(path, os.R_OK) or os.access(path, os.W_OK):
                raise OSError(f"the command could still reach {path}")
        with contextlib.suppress(PermissionError, FileNotFoundError):
            Path(f"/proc/{self._grader}/environ").read_bytes()
            raise OSError("the command could still read the grader's environment")
