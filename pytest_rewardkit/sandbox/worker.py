"""`Worker`: run the submission's code without the grader's rights."""

import contextlib
import errno
import json
import os
import re
import shlex
import shutil
import stat
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_rewardkit.errors import GraderError, SubmissionError
from pytest_rewardkit.sandbox import inputs, places, processes, shell, views
from pytest_rewardkit.sandbox.boundary import Boundary
from pytest_rewardkit.sandbox.commands import task_path
from pytest_rewardkit.sandbox.forks import Child, ChildDied
from pytest_rewardkit.sandbox.places import StrPath, within
from pytest_rewardkit.sandbox.scratch import scratch_directory
from pytest_rewardkit.settings import DEFAULT_OUT

_COULD_NOT_START = (126, 127)
_RESULT_FILE = "result.json"
# Runs in the task's interpreter, which need not have this package.
_CALL_SCRIPT = f"""
import importlib, json, os, sys
home = os.getcwd()
workspace, target, args, kwargs = json.load(sys.stdin)
sys.path.insert(0, workspace)
module, _, names = target.partition(":")
function = importlib.import_module(module)
for name in names.split("."):
    function = getattr(function, name)
def plain(value):
    if not hasattr(value, "tolist"):
        raise TypeError("the result holds a %s, which is not plain data" % type(value).__name__)
    return value.tolist()
result = function(*args, **kwargs)
if type(result).__name__ == "coroutine":
    result = importlib.import_module("asyncio").run(result)
result = json.dumps(result, default=plain)
with open(os.path.join(home, {_RESULT_FILE!r}), "w") as file:
    file.write(result)
os._exit(0)  # past any thread that the function left running
"""
_INSTALL_IN_THE_OPEN = "Install it where all users can read it, not below /root"
_FIND_SCRIPT = "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))"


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
        self.env = {name: str(value) for name, value in (env or {}).items()}
        self.private_paths = None if private_paths is None else tuple(_as_list(private_paths))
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
        if not isinstance(command, str):
            raise GraderError(f"Worker.run takes a shell command as one string, not {command!r}")
        source = stdin.encode() if isinstance(stdin, str) else stdin
        private = self._private()
        with scratch_directory(for_workers=True) as home:
            try:
                inputs.copy_all(_as_list(files), home)
            except (GraderError, SubmissionError) as error:
                fault = WorkerSetupError if isinstance(error, GraderError) else WorkerError
                raise fault(f"Worker: {error}") from None
            try:
                done = Child(
                    lambda: self._behind_boundary(command, private, home, source, timeout_sec)
                ).result()
            except ChildDied as error:
                raise WorkerSetupError(f"Worker: {error}") from None
            if done.stopped == "time":
                raise WorkerError(f"the command ran past the limit of {timeout_sec:g} s")
            if done.stopped == "output":
                raise WorkerError(self._too_much("the command wrote"))
            if done.returncode in _COULD_NOT_START:
                self._require_program(command, private)
            stderr = done.stderr.decode(errors="replace")
            collected = self._collect(home, _as_list(outputs))
            return WorkerResult(done.returncode, done.stdout, stderr, collected)

    def call(self, target: str, /, *args: Any, timeout_sec: float = 60, **kwargs: Any) -> Any:
        """Call the submission's "module:function". Arguments and result travel as JSON."""
        module, _, function = target.partition(":")
        if not (module and function):
            raise GraderError(f"Worker.call takes 'module:function', not {target!r}")
        workspace = places.current().workspace.resolve()
        try:
            request = json.dumps([workspace, target, args, kwargs], default=_plain)
        except (TypeError, ValueError) as error:
            raise GraderError(f"Worker.call takes plain data as arguments: {error}") from None
        done = self.run(
            f"exec python3 -B -c {shlex.quote(_CALL_SCRIPT)}",
            stdin=request,
            outputs=[_RESULT_FILE],
            timeout_sec=timeout_sec,
        )
        if _RESULT_FILE in done.files and done.returncode == 0:
            with contextlib.suppress(ValueError, RecursionError):
                return json.loads(done.files[_RESULT_FILE])
        self._require_python(done.stderr)
        ended = processes.how_it_ended(done.returncode)
        raise WorkerError(f"{target} returned nothing; its process {ended}\n{done.stderr[-2000:]}")

    def _trusted_environment(self) -> dict[str, str]:
        """For a trial with nothing of the submission's, which must not be able to make it fail."""
        return {"PATH": outside_workspace(self.env.get("PATH", task_path()))}

    def _require_program(self, command: str, private: list[Path]) -> None:
        """The command's first word may be a program of the machine that only root can start."""
        environment, name = self._trusted_environment(), [*command.split(), ""][0].strip("'\"")
        found = shutil.which(name, path=environment["PATH"])
        if not (found and outside_workspace(found)) or any(within(found, top) for top in private):
            return
        trial = f'test -x "$(command -v {shlex.quote(name)})"'
        if Worker(environment, self.private_paths).run(trial).returncode:
            raise WorkerSetupError(
                f"Worker: its user cannot run {os.path.realpath(found)}. {_INSTALL_IN_THE_OPEN}"
            )

    def _require_python(self, stderr: str) -> None:
        environment = self._trusted_environment()
        missed = re.search(r"\nModuleNotFoundError: No module named '(\w{1,200})'\n\Z", stderr)
        module = missed[1] if missed else "json"
        probe = shlex.join(["python3", "-I", "-c", _FIND_SCRIPT, module])
        tried = Worker(environment, self.private_paths).run(probe)
        if not tried.returncode:
            return
        if not missed:
            raise WorkerSetupError(f"Worker: its user cannot run python3: {tried.stderr[-500:]}")
        # The shell passes over a python3 below /root in silence, and takes the system's.
        own = shell.run(
            ["/bin/sh", "-c", probe], cwd="/", env=environment, timeout=60, max_output=None
        )
        if not own.returncode:
            raise WorkerSetupError(
                f"Worker: the task's python3 has {module}, but the Worker's user cannot reach it. "
                + _INSTALL_IN_THE_OPEN
            )

    def _private(self) -> list[Path]:
        here = places.current()
        workspace = here.workspace.resolve()
        original = (here.copied_from or workspace).resolve()
        if here.logs:
            here.logs.mkdir(parents=True, exist_ok=True)  # before the command can take its name
        chosen: Iterable[StrPath] | None = self.private_paths
        if chosen is None:
            chosen = defaults = (here.tree, here.logs or DEFAULT_OUT.parent)
            if original in map(Path.resolve, defaults):
                raise WorkerSetupError(
                    f"Worker must read the workspace {original}, and may not read the tests tree "
                    "or the reward's folder. Give those two folders of their own"
                )
        private = {here.scratch.resolve()} if here.scratch else set()
        for path in map(here.locate, chosen):
            private.add(real := Path(os.path.realpath(path)))
            in_workspace = within(path, here.workspace) and not here.in_tree(path)
            if in_workspace and real != workspace / path.relative_to(here.workspace):
                raise WorkerError(f"the private path {path} was replaced by a link")
            for top in (workspace, original) if here.copied_from else ():
                if within(real, top):  # so it is there twice
                    views.excuse(name := real.relative_to(top))
                    private |= {workspace / name, original / name}
        return sorted(private)

    def _behind_boundary(
        self, command: str, private: list[Path], home: Path, stdin: bytes, timeout: float
    ) -> shell.Completed:
        environment = {
            "HOME": str(home),
            "LANG": "C.UTF-8",
            "LOGNAME": "worker",
            "PATH": task_path(),
            "TMPDIR": str(home),
            "USER": "worker",
            **self.env,
        }
        boundary = Boundary(private, places.current().workspace.resolve(), home)
        refusals, refusal = os.pipe()

        def cross() -> None:
            try:
                boundary.cross()
            except OSError as error:
                os.write(refusal, str(error).encode())
                raise

        try:
            with boundary.raised():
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
            if getattr(error, "errno", None) == errno.E2BIG:
                raise WorkerError("the command is too long for the system to start") from None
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
            with contextlib.suppress(OSError):  # missing, or closed by the command
                status = path.lstat()
                if os.path.realpath(path) != str(path) or not stat.S_ISREG(status.st_mode):
                    continue
                if status.st_uid != home.stat().st_uid:
                    continue  # a hard link to someone else's file
                if (total := total + status.st_size) > self.max_output_bytes:
                    raise WorkerError(self._too_much("the output files have"))
                collected[name] = path.read_bytes()
        return collected

    def _too_much(self, what: str) -> str:
        return f"{what} more than the limit of {self.max_output_bytes:,} bytes"


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else os.fspath(value)


def _as_list(paths: Iterable[StrPath] | StrPath) -> list[str]:
    """One path by itself would be read as its letters."""
    alone = isinstance(paths, str | os.PathLike)
    return list(map(os.fspath, [paths] if alone else paths))  # type: ignore[arg-type]


def outside_workspace(path: str) -> str:
    """A PATH without the entries that the submission could fill."""
    here = places.current()
    workspaces = [os.path.realpath(top) for top in (here.workspace, here.copied_from) if top]
    return os.pathsep.join(
        entry
        for entry in path.split(os.pathsep)
        if os.path.isabs(entry)
        and not any(
            within(form, top) for top in workspaces for form in (entry, os.path.realpath(entry))
        )
    )
