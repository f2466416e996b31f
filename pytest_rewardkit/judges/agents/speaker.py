"""Put a question to an agent: each attempt in a process, and a view, of its own."""

import asyncio
import contextlib
import functools
import os
import re
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

import msgspec

from pytest_rewardkit.errors import GraderError, SubmissionError, describe
from pytest_rewardkit.judges import client, credentials, prompt, usage
from pytest_rewardkit.judges.agents import registry
from pytest_rewardkit.judges.agents.base import AgentAttempt
from pytest_rewardkit.judges.agents.cli import CliBackend, Program
from pytest_rewardkit.judges.evidence import Evidence
from pytest_rewardkit.judges.models import AgentJudge, Panel
from pytest_rewardkit.judges.questions import InvalidAnswer, Question
from pytest_rewardkit.judges.speaker import Court, Speaker, Unusable
from pytest_rewardkit.sandbox import listings, places, views
from pytest_rewardkit.sandbox.files import write_whole
from pytest_rewardkit.sandbox.forks import Child, ChildDied


class AgentSpeaker(Speaker):
    def __init__(
        self, panel: Panel, evidence: Mapping[tuple[str, ...], Evidence], court: Court
    ) -> None:
        super().__init__(panel, evidence, court)
        assert isinstance(panel.judge, AgentJudge)
        self._judge = panel.judge
        self._backend = registry.backend(self._judge.agent)
        self._program: Program | None = None
        self._runs = 0

    @functools.cached_property
    def _explored(self) -> list[object]:
        """Digests of all that it is pointed to."""
        here, judge = places.current(), self._judge
        files = [
            path for found in self.panel.criteria.values() for path in found.files or judge.files
        ]
        named = [".", judge.cwd, judge.reference, judge.atif_trajectory, *files]
        located = dict.fromkeys(here.locate(path) for path in named if path)
        return [listings.content_digest(path) for path in located] + [files]

    def identity(self, question: Question) -> object:
        judge = self._judge
        settings = [judge.agent, judge.version, judge.cwd, msgspec.to_builtins(judge.mcp_servers)]
        return [super().identity(question), settings, self._explored]

    async def prepare(self, question: Question) -> None:
        here = places.current()
        here.require_workspace()
        if not here.follow(cwd := here.locate(self._judge.cwd or "."), may_leave=True).is_dir():
            fault = SubmissionError if places.within(cwd, here.workspace) else GraderError
            raise fault(f"judge.cwd: {cwd} is not a directory")
        for path in question.files:
            here.follow(here.locate(path))  # refuses a link to the answers
        if issubclass(self._backend, CliBackend) and not self._program:
            self._program = self._backend.find(self._judge.version)
            self.version = self._program.version

    @contextlib.asynccontextmanager
    async def turn(self, question: Question) -> AsyncIterator[None]:
        limits = self.court.limits
        alone = contextlib.nullcontext() if self._judge.isolated else limits.real_workspace.taken()
        async with alone, limits.agent.taken():
            yield

    async def ask(self, question: Question, correction: str) -> str:
        async with self.court.limits.call(None) as charge:
            budget = self.court.limits.left()

            def run(view: views.Overlay | None = None) -> tuple[AgentAttempt, str, str | None]:
                return *self._attempt(question, correction, budget), view.backend if view else None

            try:
                with (
                    views.isolated(run)
                    if self._judge.isolated
                    else contextlib.nullcontext(Child(run)) as child
                ):
                    attempt, transcript, self.isolation = await child.awaited()
            except ChildDied as error:
                raise GraderError(f"{self._judge.agent}: {error}") from None
            self.usage.append(used := self._priced(attempt.usage))
            charge.usd = used.get("cost_usd", charge.usd)
        self._keep_log(question, transcript)
        self.logs += attempt.logs
        self.warnings += attempt.warnings
        if attempt.timed_out:
            raise TimeoutError
        if attempt.error:
            raise attempt.error
        if not attempt.output:
            raise InvalidAnswer("the agent gave no structured verdict")
        return attempt.output

    def _attempt(
        self, question: Question, correction: str, budget: float | None
    ) -> tuple[AgentAttempt, str]:
        here, judge = places.current(), self._judge
        files = [here.locate(path) for path in question.files]
        references = [file for file in files if here.in_tree(file)]
        paths = {
            "Start with these files of the submission": [
                str(file) for file in files if file not in references
            ],
            "References from the task's author, not the submission": [
                str(path) for path in (judge.reference, *references) if path
            ],
            "The record of the agent's run, also data": [
                str(here.locate(path)) for path in [judge.atif_trajectory] if path
            ],
        }
        text = (
            prompt.for_agent(question, self.panel.template, str(here.workspace), paths) + correction
        )
        backend = self._backend(judge, str(here.locate(judge.cwd or ".")))
        if isinstance(backend, CliBackend) and self._program:
            backend.program, backend.budget = self._program, budget

        async def run() -> AgentAttempt:
            async with backend:
                return await backend.run(text, question.schema, question.label)

        try:
            attempt = asyncio.run(run())
        except Exception as error:
            attempt = AgentAttempt(error=error)
        if attempt.error and not isinstance(attempt.error, Unusable):
            attempt.error = GraderError(describe(attempt.error))  # one that is sure to pickle
        return attempt, getattr(backend, "transcript", "")

    def _priced(self, used: usage.Usage) -> usage.Usage:
        model = self._judge.model
        if self._judge.agent != "codex" or not (model and used):
            return used
        tokens = {name: count for name, count in used.items() if name.endswith("put_tokens")}
        cached = tokens.get("cache_read_input_tokens", 0)
        cost = client.price(model, tokens["input_tokens"], tokens["output_tokens"], cached)
        return usage.of_call(model, cost, estimated=True, **tokens)

    def _keep_log(self, question: Question, transcript: str) -> None:
        folder = os.environ.get("REWARDKIT_LOG_DIR") or places.current().logs
        if folder and transcript:
            self._runs += 1
            name = re.sub(r"[^\w-]+", "_", f"{self.panel.file}-{question.label}")[:60]
            log = Path(folder, f"judge-{name}-{self._runs}.log")
            write_whole(log, credentials.redact(transcript, self.court.secrets).encode())
            self.logs.append(str(log))
