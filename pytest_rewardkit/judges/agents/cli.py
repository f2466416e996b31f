"""What the built-in backends share: running the CLI, and reading its failures."""

import contextlib
import json
import os
import re
import subprocess
import tempfile
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from msgspec.structs import replace

from pytest_rewardkit.errors import GraderError, SubmissionError
from pytest_rewardkit.judges.agents import programs
from pytest_rewardkit.judges.agents.base import AgentAttempt, AgentBackend
from pytest_rewardkit.judges.models import MCPServerConfig
from pytest_rewardkit.judges.speaker import Transient, Unusable
from pytest_rewardkit.sandbox.processes import how_it_ended

SERVER_START_SECONDS = 120  # npx and uvx may have to fetch an MCP server first
_STREAMS = ("stdout", "stderr")
_STATUS = re.compile(r"(?:status|Error|HTTP):? ([45]\d\d)\b")
_POLICY = re.compile(r"content.(policy|filter)|usage polic|was flagged", re.I)
_PASSING = re.compile(r"high demand|overloaded|stream disconnected|connection (error|reset)", re.I)


class CliBackend(AgentBackend):
    command: ClassVar[str]
    keys: ClassVar[str]  # the variables that it can log in with
    package: ClassVar[programs.Package | None] = None

    program: programs.Program
    folder: Path  # it outlives an attempt that runs out of time, and so does the log in it
    budget: float | None = None

    async def run(self, prompt: str, schema: dict[str, Any], label: str) -> AgentAttempt:
        # An empty home, since the graded agent may have written to the real one.
        (home := self.folder / "home").mkdir()
        (self.folder / "tmp").mkdir()
        return self.attempt(prompt, schema, home)

    @abstractmethod
    def attempt(self, prompt: str, schema: dict[str, Any], home: Path) -> AgentAttempt: ...

    def servers(self) -> list[MCPServerConfig]:
        """With `$NAME` filled in. The details keep the author's text, and so hold no secret."""
        fill = os.path.expandvars
        return [
            replace(
                server,
                url=server.url and fill(server.url),
                command=server.command and fill(server.command),
                args=tuple(map(fill, server.args)),
            )
            for server in self.judge.mcp_servers
        ]

    def execute(
        self,
        arguments: Sequence[str],
        env: Mapping[str, str],
        stdin: str = "",
        cwd: Path | None = None,
    ) -> tuple[int, str, str]:
        """With no time limit: the hearing ends this whole process at the judge's."""
        own = {"HOME": str(self.folder / "home"), "TMPDIR": str(self.folder / "tmp")}
        with contextlib.ExitStack() as files:
            source = files.enter_context(tempfile.TemporaryFile(dir=self.folder))
            source.write(stdin.encode(errors="replace"))
            source.seek(0)
            streams = [files.enter_context((self.folder / name).open("a+b")) for name in _STREAMS]
            starts = [stream.tell() for stream in streams]
            done = subprocess.run(
                [self.program.path, *arguments],
                cwd=cwd or self.cwd,
                env={**programs.environment(), **own, **env},
                stdin=source,
                stdout=streams[0],
                stderr=streams[1],
                start_new_session=True,
            )
            for stream, start in zip(streams, starts, strict=True):
                stream.seek(start)
            stdout, stderr = (stream.read().decode(errors="replace") for stream in streams)
        return done.returncode, stdout, stderr

    def failure(self, message: object, status: int | None = None) -> Exception:
        """Whose fault it is, and whether another try can help."""
        said = f"{self.name}: {message}"
        if found := _STATUS.search(said):
            status = status or int(found[1])
        if status in (None, 400, 403) and _POLICY.search(said):
            return SubmissionError(f"the provider refused the submission: {said}")
        if status in (401, 403) or "Not logged in" in said:
            return Unusable(f"Check {self.keys}. {said}")
        if status == 404:
            return Unusable(f"Check [judge].model and REWARDKIT_MODEL. {said}")
        if status in (408, 409, 429) or (status or 0) >= 500 or _PASSING.search(said):
            return Transient(said)
        return GraderError(said)

    def crash(self, code: int, stderr: str) -> Exception:
        """It ended without a result. Its stderr may quote the submission, so is not interpreted."""
        return RuntimeError(f"{self.name} {how_it_ended(code)} and gave no result: {stderr}")


def transcript(folder: Path) -> str:
    """All that the CLI has printed."""
    files = filter(Path.exists, (folder / name for name in _STREAMS))
    return "".join(file.read_text(errors="replace") for file in files)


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
