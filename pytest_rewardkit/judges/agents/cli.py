"""What the built-in backends share: finding the CLI, its environment and its log."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from pytest_rewardkit.errors import GraderError
from pytest_rewardkit.judges import credentials
from pytest_rewardkit.judges.agents.base import AgentAttempt, AgentBackend
from pytest_rewardkit.judges.speaker import Unusable
from pytest_rewardkit.sandbox import places, shell
from pytest_rewardkit.sandbox.files import locked
from pytest_rewardkit.sandbox.places import within
from pytest_rewardkit.sandbox.scratch import scratch_directory

_MAX_OUTPUT_BYTES = 256 << 20
_INSTALL_SECONDS = 600
# A repository's own configuration could name programs that `git status` runs.
_GIT = {"core.fsmonitor": "false", "core.hooksPath": os.devnull}


class Program(NamedTuple):
    path: str
    version: str


class CliBackend(AgentBackend):
    command: ClassVar[str]
    keys: ClassVar[str]  # the variables that it can log in with
    package: ClassVar[str | None] = None  # its maker's, on npm
    default_version: ClassVar[str] = ""
    install_script: ClassVar[str | None] = None

    program: Program
    budget: float | None = None
    transcript: str = ""

    @classmethod
    def find(cls, pinned: str | None) -> Program:
        if path := shutil.which(cls.command, path=_trusted_path()):
            found = Program(path, _version_of(path))
            if pinned in (None, found.version):
                return found
        if cls.package is None:
            raise Unusable(
                f"{cls.command} {pinned or ''} is not on PATH, and cannot be installed from npm"
            )
        return cls._install(pinned or cls.default_version)

    @classmethod
    def _install(cls, version: str) -> Program:
        if not re.fullmatch(r"\d+\.\d+\.\d+[\w.-]*", version):
            raise Unusable(
                f"judge.version must be exact, such as {cls.default_version}, not {version!r}"
            )
        cache = (
            Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pytest-rewardkit"
        )
        prefix = cache / f"{cls.command}-{version}"
        cache.mkdir(parents=True, exist_ok=True)
        with locked(cache / f"{prefix.name}.lock"):
            if not prefix.exists():
                with tempfile.TemporaryDirectory(dir=cache) as draft:
                    cls._npm_install(Path(draft, "new"), version)
                    Path(draft, "new").rename(prefix)
        path = str(prefix / "node_modules" / ".bin" / cls.command)
        return Program(path, _version_of(path))

    @classmethod
    def _npm_install(cls, prefix: Path, version: str) -> None:
        prefix.mkdir()
        steps = [
            [
                "npm",
                "install",
                "--prefix",
                str(prefix),
                "--ignore-scripts",
                f"{cls.package}@{version}",
            ]
        ]
        if cls.install_script:
            steps.append(["node", f"node_modules/{cls.package}/{cls.install_script}"])
        for step in steps:
            try:
                subprocess.run(
                    step,
                    cwd=prefix,
                    env=_environment(),
                    check=True,
                    capture_output=True,
                    text=True,
                    timeout=_INSTALL_SECONDS,
                )
            except (OSError, subprocess.SubprocessError) as error:
                cause = str(getattr(error, "stderr", None) or error)[-500:]
                raise Unusable(
                    f"cannot install {cls.package}@{version} with npm: {cause}"
                ) from None

    async def run(self, prompt: str, schema: dict[str, Any], label: str) -> AgentAttempt:
        # An empty home, since the graded agent may have written to the real one.
        with scratch_directory() as home:
            return self.attempt(prompt, schema, home)

    @abstractmethod
    def attempt(self, prompt: str, schema: dict[str, Any], home: Path) -> AgentAttempt: ...

    def execute(
        self,
        arguments: Sequence[str],
        home: Path,
        env: Mapping[str, str],
        stdin: str = "",
        cwd: Path | None = None,
    ) -> tuple[int, str, str]:
        cloud = any(name.startswith("CLAUDE_CODE_USE_") for name in os.environ)
        done = shell.run(
            [self.program.path, *arguments],
            cwd=cwd or self.cwd,
            env={**_environment(keep_cloud=cloud), "HOME": str(home), **env},
            timeout=None,  # the hearing ends this whole process at the judge's time limit
            max_output=_MAX_OUTPUT_BYTES,
            stdin=stdin.encode(errors="replace"),
            drain=False,
        )
        stdout, stderr = (output.decode(errors="replace") for output in (done.stdout, done.stderr))
        self.transcript += stdout + stderr
        return done.returncode, stdout, stderr

    def failure(self, message: object, status: object = None) -> Exception:
        said = f"{self.name}: {str(message)[-600:]}"
        refused = status in (401, 403) or re.search(r"\b401\b|Not logged in", said)
        return Unusable(f"{said} (Check {self.keys})") if refused else GraderError(said)


def json_objects(text: str) -> list[dict[str, Any]]:
    """The JSON objects in a CLI's output: all of it, or else its lines."""
    objects = []
    for candidate in (text, *text.split("\n")):
        try:
            parsed = json.loads(candidate)
        except ValueError:
            continue
        if isinstance(parsed, dict):
            objects.append(parsed)
            if candidate is text:
                break
    return objects


def server_environment() -> dict[str, str]:
    """An MCP server gets the real home, where its browsers and packages are."""
    return {"HOME": str(Path.home())}


def _trusted_path() -> str:
    workspace = places.current().workspace
    entries = os.environ.get("PATH", os.defpath).split(os.pathsep)
    return os.pathsep.join(
        entry for entry in entries if os.path.isabs(entry) and not within(entry, workspace)
    )


def _environment(*, keep_cloud: bool = False) -> dict[str, str]:
    """Without any credential: each backend adds the one that it needs."""
    hidden = credentials.variables() | places.current().hidden_variables & credentials.variables(
        ["bedrock", "vertex"]
    )
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("XDG_")
        and (name not in hidden or (keep_cloud and name.startswith(("AWS_", "GOOGLE_APP"))))
    }
    for number, (key, value) in enumerate(_GIT.items()):
        environment |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return environment | {"GIT_CONFIG_COUNT": str(len(_GIT)), "PATH": _trusted_path()}


def _version_of(path: str) -> str:
    with scratch_directory() as home:
        environment = {**_environment(), "HOME": str(home)}
        try:
            done = shell.run(
                [path, "--version"], cwd=home, env=environment, timeout=60, max_output=1 << 16
            )
        except OSError as error:
            raise Unusable(f"cannot run {path}: {error}") from None
    found = re.search(r"\d+\.\d+\.\d+[\w.-]*", done.stdout.decode(errors="replace"))
    return found[0] if found else "unknown"
