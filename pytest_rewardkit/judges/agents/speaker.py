"""Put a question to an agent: each attempt in a process, and a view, of its own."""

import asyncio
import contextlib
import functools
import hashlib
import os
import re
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

import msgspec

from pytest_rewardkit.errors import GraderError, SubmissionError, describe
from pytest_rewardkit.judges import client, credentials, prompt, usage
from pytest_rewardkit.judges.agents import cli, programs, registry, turns
from pytest_rewardkit.judges.agents.base import AgentAttempt
from pytest_rewardkit.judges.agents.briefing import Briefing, links_into_tree, whereabouts
from pytest_rewardkit.judges.evidence import Evidence
from pytest_rewardkit.judges.limits import NotAsked
from pytest_rewardkit.judges.models import AgentJudge, Panel
from pytest_rewardkit.judges.questions import InvalidAnswer, Question
from pytest_rewardkit.judges.speaker import Court, Speaker, Transient, Unusable
from pytest_rewardkit.sandbox import listings, places, views
from pytest_rewardkit.sandbox.files import write_whole
from pytest_rewardkit.sandbox.forks import Child, ChildDied
from pytest_rewardkit.sandbox.scratch import scratch_directory
from pytest_rewardkit.scoring.score import clip

_UNDERSTOOD = (SubmissionError, Unusable, Transient, GraderError)
_MAX_CAUSE = 800


class AgentSpeaker(Speaker):
    def __init__(
        self, panel: Panel, evidence: Mapping[tuple[str, ...], Evidence], court: Court
    ) -> None:
        super().__init__(panel, evidence, court)
        assert isinstance(panel.judge, AgentJudge)
        self._judge = panel.judge
        self._backend = registry.backend(self._judge.agent)
        self._program: asyncio.Future[programs.Program] | None = None
        self._briefings: dict[tuple[str, ...], Briefing] = {}
        self._isolated = self._judge.isolated and places.current().had_workspace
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

    @functools.cached_property
    def _links_into_tree(self) -> list[str]:
        if links := links_into_tree():
            named = f"links into the tests tree: {', '.join(links[:5])}"
            if not self._isolated:
                raise SubmissionError(f"without a view, the judge would follow the {named}")
            self.warnings.append(f"the judge's view left out the {named}")
        return links

    async def prepare(self, question: Question) -> None:
        if question.files not in self._briefings:
            self._briefings[question.files] = briefing = Briefing.of(self._judge, question.files)
            self.warnings += briefing.missing.values()
        if issubclass(backend := self._backend, cli.CliBackend):
            if not self._program:  # in a child, since an install would hold up the other judges
                pinned = self._judge.version
                finding = Child(lambda: programs.find(backend.command, backend.package, pinned))
                self._program = asyncio.ensure_future(finding.awaited())
            try:
                self.version = (await self._program).version
            except ChildDied as error:
                raise Unusable(f"looking for {backend.command}: {error}") from None

    @contextlib.asynccontextmanager
    async def turn(self, question: Question) -> AsyncIterator[None]:
        shared = turns.shared_by(limits := self.court.limits)
        together = self._isolated or self.court.settings.yolo
        async with shared.together() if together else shared.alone(), limits.agent.taken():
            yield

    async def ask(self, question: Question, correction: str) -> str:
        links = self._links_into_tree
        async with self.court.limits.call(None) as charge:
            # Unpriced, unless the attempt lives to say more.
            used = usage.of_call(self._judge.model or self._judge.agent, None, estimated=False)
            with scratch_directory() as folder:
                try:
                    attempt = await self._in_child(question, correction, folder, links)
                    used = self._priced(attempt.usage)
                finally:
                    self.usage.append(used)
                    self._keep_log(question, cli.transcript(folder))
            charge.usd = used.get("cost_usd", charge.usd)
        self.logs += attempt.logs
        self.warnings += attempt.warnings
        if attempt.timed_out:
            raise TimeoutError
        if attempt.error:
            raise attempt.error
        if not attempt.output:
            raise InvalidAnswer("the agent gave no structured verdict")
        return attempt.output

    async def _in_child(
        self, question: Question, correction: str, folder: Path, links: list[str]
    ) -> AgentAttempt:
        def run(view: views.Overlay | None = None) -> tuple[AgentAttempt, str | None]:
            for name in links:
                try:
                    (places.current().workspace / name).unlink(missing_ok=True)
                except OSError:
                    raise SubmissionError(f"{name} is a link into the tests tree") from None
            try:
                attempt = asyncio.run(self._attempt(question, correction, folder))
            except Exception as error:
                attempt = AgentAttempt(error=error)
            attempt.error = attempt.error and self._portable(attempt.error)
            return attempt, view.backend if view else None

        isolated = self._isolated
        try:
            with views.isolated(run) if isolated else contextlib.nullcontext(Child(run)) as child:
                attempt, self.isolation = await child.awaited()
        except ChildDied as error:
            raise GraderError(f"{self._judge.agent}: {error}") from None
        except GraderError as error:  # of the view, which no other sample may outvote
            raise NotAsked(str(error)) from None
        return attempt

    async def _attempt(self, question: Question, correction: str, folder: Path) -> AgentAttempt:
        cwd = places.current().locate(self._judge.cwd or ".")
        paths = self._briefings[question.files].paths()
        text = prompt.for_agent(question, self.panel.template, whereabouts(cwd), paths)
        backend = self._backend(self._judge, str(cwd))
        if isinstance(backend, cli.CliBackend) and self._program:
            backend.program, backend.folder = self._program.result(), folder
            backend.budget = self.court.limits.left()
        async with backend:
            return await backend.run(text + correction, question.schema, question.label)

    def _portable(self, error: Exception) -> Exception:
        """One that is sure to pickle. A failure of no known kind gets the three attempts."""
        kind = next((kind for kind in _UNDERSTOOD if isinstance(error, kind)), InvalidAnswer)
        said = describe(error) if kind is InvalidAnswer else str(error)
        return kind(clip(credentials.redact(said, self.court.secrets), _MAX_CAUSE))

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
        if not (folder and transcript):
            return
        self._runs += 1
        name = re.sub(r"[^\w-]+", "_", f"{self.panel.file}-{question.label}")[:60]
        # Names that are cut, or equal in two trees, must not share a file.
        mark = hashlib.sha256(os.fsencode(places.current().tree / self.panel.file)).hexdigest()[:6]
        log = Path(folder, f"judge-{name}-{mark}-{self._runs}.log")
        try:
            write_whole(log, credentials.redact(transcript, self.court.secrets).encode())
        except OSError as error:  # the verdict is paid for, and stands
            self.warnings.append(f"cannot write {log}: {error.strerror}")
        else:
            self.logs.append(str(log))
