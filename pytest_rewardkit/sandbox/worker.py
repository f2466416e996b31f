"""`Worker`: run the submission's code without the grader's rights."""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_rewardkit.errors import GraderError, SubmissionError
from pytest_rewardkit.sandbox import places, processes, shell
from pytest_rewardkit.sandbox.boundary import Boundary
from pytest_rewardkit.sandbox.commands import task_path
from pytest_rewardkit.sandbox.forks import Child, ChildDied
from pytest_rewardkit.sandbox.places import NotThere, StrPath, within
from pytest_rewardkit.settings import DEFAULT_OUT

MAX_INPUT_BYTES = 2 << 30
_RESULT_FILE = "result.json"
_STARTED_FILE = "started"
# Runs in the task's interpreter, which need not have this package.
_CALL_SCRIPT = f"""
import importlib, json, os, sys
home = os.getcwd()
open({_STARTED_FILE!r}, "w").close()
workspace, target, args, kwargs = json.load(sys.stdin)
sys.path.insert(0, workspace)
module, _, names = target.partition(":")
function = importlib.import_module(module)
for name in names.split("."):
    function = getattr(function, name)
result = json.dumps(function(*args, **kwargs), default=lambda value: value.tolist())
with open(os.path.join(home, {_RESULT_FILE!r}), "w") as file:
    file.write(result)
"""


class WorkerError(SubmissionError):
    """The command ran out of time, or wrote too much. That is the submission's fault."""


class WorkerSetupError(GraderError):
    """The boundary could not be set up, so nothing was run."""


@dataclass(frozen=True)
class WorkerResult:
    returncode: int
    stdout: bytes
    stderr: str
    files: dict[str, bytes]


class Worker:
    """Runs commands as an unprivileged user, who can read the workspace and no private path."""

    def __init__(
        self,
        env: Mapping[str, str] | None = None,
        private_paths: Iterable[StrPath] | None = None,
        max_output_bytes: int = 64 << 20,
    ) -> None:
        self.env = dict(env or {})
        self.private_paths = None if private_paths is None else tuple(private_paths)
        self.max_output_bytes = max_output_bytes

    def run(
        self,
        command: str,
        files: Iterable[StrPath] = (),
        stdin: bytes | str = b"",
        outputs: Iterable[str] = (),
        timeout_sec: float = 60,
    ) -> WorkerResult:
        """Run a shell command in a fresh directory that holds copies of `files`."""
        here = places.current()
        source = stdin.encode() if isinstance(stdin, str) else stdin
        # Beside the run's own folder, which is closed to other users.
        homes = Path(f"{here.scratch}-workers") if here.scratch else None
        if homes:
            homes.mkdir(mode=0o711, exist_ok=True)
        with tempfile.TemporaryDirectory(
            prefix="worker-", dir=homes, ignore_cleanup_errors=True
        ) as directory:
            home = Path(directory).resolve()
            for file in files:
                located = here.locate(file)
                _copy_in(located, home / located.name)
            try:
                done = Child(
                    lambda: self._behind_boundary(command, home, source, timeout_sec)
                ).result()
            except ChildDied as error:
                raise WorkerSetupError(f"Worker: {error}") from None
            if done.stopped == "time":
                raise WorkerError(f"the command ran past the limit of {timeout_sec:g} s")
            if done.stopped == "output":
                raise WorkerError(self._too_much("the command wrote"))
            stderr = done.stderr.decode(errors="replace")
            return WorkerResult(done.returncode, done.stdout, stderr, self._collect(home, outputs))

    def call(self, target: str, /, *args: Any, timeout_sec: float = 60, **kwargs: Any) -> Any:
        """Call the submission's "module:function". Arguments and result travel as JSON."""
        module, _, function = target.partition(":")
        if not (module and function):
            raise GraderError(f"Worker.call takes 'module:function', not {target!r}")
        try:
            request = json.dumps([str(places.current().workspace.resolve()), target, args, kwargs])
        except TypeError as error:
            raise GraderError(f"Worker.call takes plain data as arguments: {error}") from None
        done = self.run(
            f"exec python3 -B -c {shlex.quote(_CALL_SCRIPT)}",
            stdin=request,
            outputs=[_STARTED_FILE, _RESULT_FILE],
            timeout_sec=timeout_sec,
        )
        if _RESULT_FILE in done.files and done.returncode == 0:
            with contextlib.suppress(ValueError, RecursionError):
                return json.loads(done.files[_RESULT_FILE])
        # The submission can remove the marker, so the interpreter is tried without it too.
        if _STARTED_FILE not in done.files and self.run("python3 -c pass").returncode:
            raise WorkerSetupError(f"Worker: its user cannot run python3: {done.stderr[-500:]}")
        ended = processes.how_it_ended(done.returncode)
        raise WorkerError(f"{target} returned nothing; its process {ended}\n{done.stderr[-2000:]}")

    def _behind_boundary(
        self, command: str, home: Path, stdin: bytes, timeout: float
    ) -> shell.Completed:
        here = places.current()
        chosen = self.private_paths
        if chosen is None:
            chosen = (here.tree, here.logs or DEFAULT_OUT.parent)
        private = sorted({here.locate(path).resolve() for path in chosen})
        environment = {
            "HOME": str(home),
            "LANG": "C.UTF-8",
            "LOGNAME": "worker",
            "PATH": task_path(),
            "TMPDIR": str(home),
            "USER": "worker",
            **self.env,
        }
        boundary = Boundary(private, here.workspace.resolve(), home)
        refusals, refusal = os.pipe()

        def cross() -> None:
            try:
                boundary.cross()
            except OSError as error:
                os.write(refusal, str(error).encode())
                raise

        try:
            with boundary.raised(), processes.contained():
                return shell.run(
                    ["/bin/sh", "-c", command],
                    cwd=None,
                    env=environment,
                    timeout=timeout,
                    max_output=self.max_output_bytes,
                    stdin=stdin,
                    whole_stderr=True,
                    before_exec=cross,
                    drain=False,
                )
        except (OSError, subprocess.SubprocessError) as error:
            os.close(refusal)
            cause = os.read(refusals, 4096).decode() or error
            raise WorkerSetupError(f"Worker cannot set up its boundary: {cause}") from None

    def _collect(self, home: Path, outputs: Iterable[str]) -> dict[str, bytes]:
        collected, total = {}, 0
        for name in outputs:
            path = Path(os.path.normpath(home / name))
            if not within(path, home):
                raise GraderError(f"Worker: the output {name!r} is outside its directory")
            # Nothing of the command is alive by now, so what is looked at is what is read.
            if os.path.realpath(path) == str(path) and path.is_file():
                status = path.stat()
                if status.st_nlink > 1 and status.st_uid != home.stat().st_uid:
                    continue  # a hard link to someone else's file
                if (total := total + status.st_size) > self.max_output_bytes:
                    raise WorkerError(self._too_much("the output files have"))
                collected[name] = path.read_bytes()
        return collected

    def _too_much(self, what: str) -> str:
        return f"{what} more than the limit of {self.max_output_bytes:,} bytes"


def _copy_in(located: Path, target: Path) -> None:
    here = places.current()
    if os.path.lexists(target):
        raise GraderError(f"Worker: two of its files have the name {target.name!r}")
    try:
        if (real := here.follow(located)).is_dir():
            target.mkdir()
            for child in real.iterdir():
                if child.is_symlink():  # the worker follows it with its own rights
                    (target / child.name).symlink_to(child.readlink())
                else:
                    _copy_in(located / child.name, target / child.name)
        else:
            shutil.copy(here.regular_file(located, MAX_INPUT_BYTES), target)
    except SubmissionError as error:
        ours = isinstance(error, NotThere) and here.in_tree(located)
        raise (WorkerSetupError if ours else WorkerError)(str(error)) from None
