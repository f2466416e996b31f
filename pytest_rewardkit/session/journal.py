"""What has happened so far, in a file that all of a run's processes append to and read.

It outlives a session that crashes, and it is all that the reward is computed from.
"""

import contextlib
import os
import pickle
from dataclasses import dataclass, field
from functools import partial
from io import BytesIO
from pathlib import Path
from pickle import dumps
from time import monotonic
from typing import TYPE_CHECKING

import msgspec

from pytest_rewardkit.sandbox.processes import newest_pid
from pytest_rewardkit.scoring.plan import Component
from pytest_rewardkit.scoring.score import Score

if TYPE_CHECKING:
    from pytest_rewardkit.judges.models import Verdicts

_LENGTH_BYTES = 4
# Bound now, and wrapped: a test may mock `os`, or put a fake file system into every module.
fstat, getpid, pread = partial(os.fstat), partial(os.getpid), partial(os.pread)
open_file, write, samestat = partial(os.open), partial(os.write), partial(os.path.samestat)


class Began(msgspec.Struct):
    """An item, an import or a collector is running the tree's code."""

    task: str
    pid: int = msgspec.field(default_factory=getpid)
    time: float = msgspec.field(default_factory=monotonic)
    after_pid: int = msgspec.field(default_factory=newest_pid)


class Ended(msgspec.Struct):
    pid: int = msgspec.field(default_factory=getpid)


class Scaffolded(msgspec.Struct):
    """These processes were started by code that a restarted session runs again."""

    pids: range


class Crashed(msgspec.Struct):
    task: str
    cause: str


class Collected(msgspec.Struct, kw_only=True):
    components: list[Component]
    plain: bool = False
    total: int = 0
    files_left_out: int = 0
    errors: list[str] = []
    warnings: list[str] = []
    ignored_rules: set[str] = set()  # directories that pytest was told to ignore


class Submitted(msgspec.Struct):
    key: str
    judge_pid: int


class Heard(msgspec.Struct):
    key: str
    verdicts: "Verdicts"


class Failed(msgspec.Struct):
    """A grader error that ends the run."""

    cause: str


class Finished(msgspec.Struct):
    stopped_early: bool = False  # by -x or --maxfail
    summarized: bool = False


Event = (
    Began | Ended | Scaffolded | Crashed | Collected | Score | Submitted | Heard | Failed | Finished
)


@dataclass
class Ledger:
    running: dict[int, list[Began]] = field(default_factory=dict)  # by process, innermost last
    scaffolding: list[range] = field(default_factory=list)
    crashes: dict[str, str] = field(default_factory=dict)
    collected: Collected | None = None
    scores: dict[str, Score] = field(default_factory=dict)  # by node id
    submitted: dict[str, int] = field(default_factory=dict)
    verdicts: dict[str, "Verdicts"] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
    finished: Finished | None = None

    def apply(self, event: Event) -> None:
        match event:
            case Score():
                self.scores[event.nodeid or ""] = event
            case Began():
                self.running.setdefault(event.pid, []).append(event)
            case Ended():
                del self.running.setdefault(event.pid, [])[-1:]
            case Scaffolded():
                self.scaffolding.append(event.pids)
            case Crashed():
                self.crashes.setdefault(event.task, event.cause)
            case Collected():
                # The first stands: later ones come after the submission's code has run.
                self.collected = self.collected or event
            case Submitted():
                self.submitted[event.key] = event.judge_pid
            case Heard():
                self.verdicts[event.key] = event.verdicts
            case Failed():
                self.failures.append(event.cause)
            case Finished():
                self.finished = event

    def task_of(self, pid: int) -> Began | None:
        return next(reversed(self.running.get(pid, [])), None)


# By file, and inherited by forks: the journal outlives graded code that empties /tmp.
_opened: dict[str, tuple[int, os.stat_result]] = {}


class Journal:
    def __init__(self, folder: Path) -> None:
        self._file = str(folder / "journal")
        self._ledger, self._offset = Ledger(), 0
        self.descriptor()

    def descriptor(self) -> int:
        """Graded code may also close descriptors that are not its own."""
        with contextlib.suppress(KeyError, OSError):
            descriptor, status = _opened[self._file]
            if samestat(fstat(descriptor), status):
                return descriptor
        descriptor = open_file(self._file, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        _opened[self._file] = descriptor, fstat(descriptor)
        return descriptor

    def close(self) -> None:
        os.close(_opened.pop(self._file)[0])

    def write(self, *events: Event) -> None:
        body = dumps(events)
        write(self.descriptor(), len(body).to_bytes(_LENGTH_BYTES) + body)

    def read(self) -> Ledger:
        descriptor = self.descriptor()
        unread = BytesIO(pread(descriptor, fstat(descriptor).st_size - self._offset, self._offset))
        while header := unread.read(_LENGTH_BYTES):
            body = unread.read(length := int.from_bytes(header))
            if len(header) < _LENGTH_BYTES or len(body) < length:
                break  # still being written
            self._offset += _LENGTH_BYTES + length
            for event in pickle.loads(body):
                self._ledger.apply(event)
        return self._ledger
