"""The boundary around a `Worker`'s command: another user, for whom private paths are shut."""

import contextlib
import os
import resource
import signal
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

from pytest_rewardkit.sandbox import linux, modes, processes
from pytest_rewardkit.sandbox.forks import fork
from pytest_rewardkit.sandbox.listings import walk
from pytest_rewardkit.sandbox.places import within
from pytest_rewardkit.sandbox.scratch import TEMPORARY

# Below 65,536, which is all that a rootless container maps.
_FIRST_ID, _IDS = 61_000, 4_000
_MAX_PROCESSES = 4096
_OTHERS = stat.S_IRWXG | stat.S_IRWXO
_LIST = stat.S_IROTH | stat.S_IXOTH


class Boundary:
    """Made in a child process of the grader, which it changes for good."""

    def __init__(self, private: list[Path], workspace: Path, home: Path) -> None:
        self._private, self._workspace, self._home = private, workspace, home
        self._wanted = [path for path in (workspace, home) if path.is_dir() and path not in private]
        self._id = _FIRST_ID + os.getpid() % _IDS
        self._grader = os.getpid()
        self._root = os.geteuid() == 0
        self._mounts = False

    @contextlib.contextmanager
    def raised(self) -> Iterator[None]:
        """Modes are put back only after all that was started inside has ended."""
        with contextlib.ExitStack() as changes, processes.contained():
            try:
                linux.private_mounts(also=linux.CLONE_NEWPID, as_id=self._id)
            except OSError as error:
                if not self._root:
                    raise OSError(
                        f"it needs root or a user namespace, and this system refuses one ({error})"
                    ) from None
                self._shut_by_permissions(changes)
            else:
                self._mounts = True
                fork(_be_init)
            if self._root:
                self._hand_over_home()
                self._forbid_renames(changes)
                if self._workspace in self._wanted and modes.lacks(self._workspace, _LIST):
                    changes.enter_context(modes.changed(self._workspace, add=_LIST))
            yield

    def _hand_over_home(self) -> None:
        try:
            for path in (self._home, *(entry for _, entry in walk(self._home))):
                os.chown(path, self._id, self._id, follow_symlinks=False)
        except OSError as error:
            raise OSError(
                f"root cannot give files to user {self._id} here ({error.strerror}): it needs "
                "CAP_CHOWN, and in a user namespace 65,536 mapped ids"
            ) from None

    def _forbid_renames(self, changes: contextlib.ExitStack) -> None:
        """Who may write to a directory may rename what is in it, unless it is sticky."""
        above = {parent for path in self._private for parent in path.parents}
        for parent in filter(Path.exists, above):
            if parent.stat().st_mode & stat.S_IWOTH and modes.lacks(parent, stat.S_ISVTX):
                changes.enter_context(modes.changed(parent, add=stat.S_ISVTX))

    def _shut_by_permissions(self, changes: contextlib.ExitStack) -> None:
        for path in self._private:
            for wanted in self._wanted:
                if within(wanted, path):
                    raise OSError(f"without mounts, {path} cannot be shut while {wanted} is open")
        for path in filter(Path.exists, self._private):
            if any(parent in self._private for parent in path.parents):
                continue
            changes.enter_context(modes.changed(path, remove=_OTHERS))
        for parent in {parent for path in self._wanted for parent in path.parents}:
            changes.enter_context(modes.changed(parent, add=stat.S_IXOTH))

    def _shut_by_mounts(self) -> None:
        linux.unshare(linux.CLONE_NEWNS)  # the parent must go on seeing what is hidden here
        above = {parent for path in self._wanted for parent in path.parents}
        closed = [path for path in above if self._root and modes.lacks(path, stat.S_IXOTH)]
        os.close(os.open(shut := self._home / os.urandom(8).hex(), os.O_CREAT, 0))
        if not self._root:
            self._protect_own_files()
        with contextlib.suppress(OSError):  # refused where parts of /proc are masked
            linux.mount("proc", "/proc", "proc")
            self._grader = 1
        kept = {path: os.open(path, os.O_PATH) for path in self._wanted}
        for path in sorted(self._private, key=lambda path: (path.is_file(), path), reverse=True):
            if path.is_dir():
                linux.mount("tmpfs", path, "tmpfs", options=f"mode={111 if path in above else 0}")
            elif path.exists():
                linux.bind(shut, path, read_only=True)
        # A closed directory above what it needs, such as /root, is replaced by an empty one.
        for path in filter(Path.exists, sorted(set(closed).difference(self._private))):
            linux.mount("tmpfs", path, "tmpfs", options="mode=755")
        for path, descriptor in kept.items():
            path.mkdir(parents=True, exist_ok=True)
            linux.bind(f"/proc/self/fd/{descriptor}", path, read_only=path == self._workspace)
        if not self._root:
            linux.set_read_only(self._home, False)
        shut.unlink()

    def _protect_own_files(self) -> None:
        """In a user namespace the command owns all that the grader owns, the grader's code too."""
        linux.set_read_only("/", True, below_too=True)
        guarded = [*self._private, Path(sys.prefix).resolve(), Path(__file__).resolve()]
        for folder in filter(os.path.isdir, TEMPORARY):
            linux.bind(folder, folder)
            with contextlib.suppress(PermissionError):  # it was read-only before
                linux.set_read_only(folder, False)
            # A mount point cannot be renamed, to put another in its place.
            tops = {
                top for path in guarded for top in (path, *path.parents) if top.parent == folder
            }
            for top in filter(Path.exists, tops):
                linux.bind(top, top, read_only=True)

    def cross(self) -> None:
        """In the command's own process: become its user, and prove the boundary from inside."""
        with contextlib.suppress(OSError):  # if memory runs out, the grader is not the one to go
            Path("/proc/self/oom_score_adj").write_text("1000")
        os.umask(0o022)
        if self._mounts:
            self._shut_by_mounts()
        linux.forbid_new_privileges()
        linux.empty_bounding_set()
        if self._root:
            self._change_user()
        linux.drop_capabilities()
        linux.signal_when_parent_dies()
        os.chdir(self._home)
        if 0 in (*os.getresuid(), *os.getresgid()):
            raise OSError("the command would still run as root")
        for path in self._private:
            if os.access(path, os.R_OK) or os.access(path, os.W_OK):
                raise OSError(f"the command could still reach {path}")
        with contextlib.suppress(PermissionError, FileNotFoundError):
            Path(f"/proc/{self._grader}/environ").read_bytes()
            raise OSError("the command could still read the grader's environment")

    def _change_user(self) -> None:
        for stream in range(3):  # or it could not open /dev/stdin and /dev/stdout
            if not stat.S_ISCHR(os.fstat(stream).st_mode):
                with contextlib.suppress(OSError):
                    os.fchown(stream, self._id, self._id)
        with contextlib.suppress(ValueError):  # the limit is lower already
            resource.setrlimit(resource.RLIMIT_NPROC, (_MAX_PROCESSES, _MAX_PROCESSES))
        try:
            os.setgroups([])
            os.setresgid(self._id, self._id, self._id)
            os.setresuid(self._id, self._id, self._id)
        except PermissionError:
            raise OSError("root needs CAP_SETUID and CAP_SETGID to become another user") from None


def _be_init() -> None:
    """Process 1 of the command's namespace: when it ends, the kernel ends all the others."""
    linux.signal_when_parent_dies()
    os.closerange(0, resource.getrlimit(resource.RLIMIT_NOFILE)[0])
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    signal.pause()
