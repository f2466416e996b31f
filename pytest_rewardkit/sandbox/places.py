"""Where the workspace, the tree and the trajectory are, and which paths may be read."""

import contextlib
import hashlib
import os
import stat
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pytest_rewardkit.errors import GraderError, SubmissionError
from pytest_rewardkit.settings import DEFAULT_TESTS, DEFAULT_TRAJECTORY, DEFAULT_WORKSPACE

StrPath = str | os.PathLike[str]
_HASHED_BYTES = 4 << 20
_SYSTEM = ("/proc", "/sys", "/dev")


class NotThere(SubmissionError):
    """The path names nothing. For most built-ins that is an honest 0, not a missing score."""


class Stamp(NamedTuple):
    """What a file of the tree was like before anything ran."""

    size: int
    changed_ns: int
    digest: str  # of its first 4 MiB

    @classmethod
    def of(cls, path: StrPath) -> "Stamp":
        status = os.stat(path)
        content = b""
        if stat.S_ISREG(status.st_mode):
            with contextlib.suppress(PermissionError), open(path, "rb") as file:
                content = file.read(min(status.st_size, _HASHED_BYTES))
        return cls(status.st_size, status.st_ctime_ns, hashlib.sha256(content).hexdigest())

    def still_holds(self, path: StrPath) -> bool:
        try:
            now = Stamp.of(path)
        except OSError:
            return False
        whole = self.size <= _HASHED_BYTES  # then a mere chmod or touch is no change
        return now == self or (whole and (now.size, now.digest) == (self.size, self.digest))


def within(path: StrPath, directory: StrPath) -> bool:
    return f"{os.fspath(path)}/".startswith(f"{os.fspath(directory).rstrip('/')}/")


@dataclass(frozen=True)
class Places:
    workspace: Path = DEFAULT_WORKSPACE
    tree: Path = DEFAULT_TESTS
    trajectory: Path = DEFAULT_TRAJECTORY
    logs: Path | None = None
    scratch: Path | None = None
    stamps: dict[str, Stamp] = field(default_factory=dict)  # by path relative to the tree
    hidden_variables: frozenset[str] = frozenset()  # judges' credentials
    copied_from: Path | None = None  # the real workspace, while `workspace` is a copy of it
    had_workspace: bool = True  # at the start: a submission that deletes it is no grader error

    def require_workspace(self) -> None:
        if not self.had_workspace:
            raise GraderError(
                f"the workspace {self.workspace} is not a directory. Set --reward-workspace "
                '(--workspace in the launcher), or declare artifacts = ["/app"] in task.toml'
            )

    def locate(self, path: StrPath, base: Path | None = None) -> Path:
        """Where an author's path is on this machine. Links are not followed."""
        named = os.path.normpath(os.path.join(base or self.workspace, path))
        if self.copied_from and within(named, self.copied_from) and not self.in_tree(named):
            return self.workspace / os.path.relpath(named, self.copied_from)
        if not os.path.isabs(path) or within(named, self.workspace) or within(named, self.tree):
            return Path(named)
        if named == str(DEFAULT_TRAJECTORY):
            return self.trajectory
        for usual, actual in (
            (DEFAULT_WORKSPACE, self.workspace),
            (DEFAULT_TESTS, self.tree),
            (DEFAULT_TRAJECTORY.parent, self.trajectory.parent),
        ):
            if within(named, usual):
                return actual / os.path.relpath(named, usual)
        return Path(named)

    def in_tree(self, path: StrPath) -> bool:
        return _belongs_to_tree(path, self.tree, self.workspace)

    def follow(self, located: Path, *, may_leave: bool = False) -> Path:
        """Follow links, and refuse those that lead where the submission has no business."""
        real = os.path.realpath(located)
        if self.in_tree(located):
            stamp = self.stamps.get(os.path.relpath(located, self.tree))
            if stamp and not stamp.still_holds(real):
                raise SubmissionError(f"{located} was changed while the submission was graded")
        elif real != str(located):
            workspace = os.path.realpath(self.workspace)
            if _belongs_to_tree(real, os.path.realpath(self.tree), workspace):
                raise SubmissionError(f"{located} is a link into the tests tree")
            if not (may_leave or within(real, workspace) or self._stays_home(located, real)):
                raise SubmissionError(f"{located} is a link that leads out, to {real}")
        return located if real == str(located) else Path(real)

    def _stays_home(self, located: Path, real: str) -> bool:
        if within(located, self.workspace):
            return False
        if within(located, self.trajectory.parent):
            return within(real, os.path.realpath(self.trajectory.parent))
        return not any(within(real, top) and not within(located, top) for top in _SYSTEM)

    def regular_file(self, located: Path, limit: int | None = None) -> Path:
        real = self.follow(located)
        try:
            status = real.stat()
        except (FileNotFoundError, NotADirectoryError):
            raise NotThere(f"{located} does not exist") from None
        except OSError as error:
            raise SubmissionError(f"{located}: {error.strerror}") from None
        if not stat.S_ISREG(status.st_mode):
            kind = "a directory" if stat.S_ISDIR(status.st_mode) else "a pipe, socket or device"
            raise SubmissionError(f"{located} is {kind}, not a regular file")
        if limit is not None and status.st_size > limit:
            raise SubmissionError(
                f"{located} has {status.st_size:,} bytes, past the limit of {limit >> 20:,} MiB"
            )
        return real

    def open(self, located: Path, limit: int | None = None) -> BinaryIO:
        real = self.regular_file(located, limit)
        try:
            # The flags matter if a process of the submission swaps the file just now.
            return open(os.open(real, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb")
        except OSError as error:
            raise SubmissionError(f"{located}: {error.strerror}") from None

    def read(self, located: Path, limit: int) -> bytes:
        with self.open(located, limit) as file:
            return file.read(os.fstat(file.fileno()).st_size)


def _belongs_to_tree(path: StrPath, tree: StrPath, workspace: StrPath) -> bool:
    """Where one of the two holds the other, the inner one owns the path."""
    return within(path, tree) and not (within(path, workspace) and within(workspace, tree))


def decode(content: bytes) -> str:
    return content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").replace("\r", "\n")


# The session's places hold in all its threads; the Python API sets its own for one call.
_of_process = [Places()]
_of_call: ContextVar[Places | None] = ContextVar("places", default=None)


def current() -> Places:
    return _of_call.get() or _of_process[0]


def establish(places: Places) -> None:
    _of_process[0] = places


@contextlib.contextmanager
def using(places: Places) -> Iterator[None]:
    token = _of_call.set(places)
    try:
        yield
    finally:
        _of_call.reset(token)
