"""Ask one panel's questions: from the cache or with retries, for each sample."""

import asyncio
import random
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from pytest_rewardkit.errors import GraderError, SubmissionError, describe
from pytest_rewardkit.judges import cache, credentials, prompt, usage, votes
from pytest_rewardkit.judges.evidence import Evidence
from pytest_rewardkit.judges.exhibits import Exhibit
from pytest_rewardkit.judges.models import AgentJudge, JevJudge, Panel, Verdicts
from pytest_rewardkit.judges.questions import (
    MAX_ANSWERS,
    MAX_FAILURES,
    Answer,
    InvalidAnswer,
    Question,
    questions,
)
from pytest_rewardkit.judges.speaker import BatchTooLarge, Court, Speaker, Transient, Unusable
from pytest_rewardkit.scoring.score import clip

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30
_OUTAGE = 16  # this many questions in a row out of retries, and the rest are not tried
_MAX_OUTPUT = 200_000


def speaker_for(
    panel: Panel, evidence: Mapping[tuple[str, ...], Evidence], court: Court
) -> Speaker:
    if isinstance(panel.judge, AgentJudge):
        from pytest_rewardkit.judges.agents.speaker import AgentSpeaker

        return AgentSpeaker(panel, evidence, court)
    if isinstance(panel.judge, JevJudge):
        from pytest_rewardkit.judges.jev import JevSpeaker

        return JevSpeaker(panel, evidence, court)
    from pytest_rewardkit.judges.llm import LLMSpeaker

    return LLMSpeaker(panel, evidence, court)


async def hear(
    panel: Panel, evidence: Mapping[tuple[str, ...], Evidence], court: Court
) -> Verdicts:
    if court.settings.perturbation == "order":
        panel = msgspec.structs.replace(panel, criteria=dict(reversed(panel.criteria.items())))
    return await _Hearing(speaker_for(panel, evidence, court)).verdicts()


@dataclass
class _Hearing:
    speaker: Speaker
    replies: dict[tuple[str, int], str] = field(default_factory=dict)
    seen: dict[str, dict[str, Any]] = field(default_factory=dict)
    calls: int = 0
    cached: int = 0
    hopeless: str | None = None
    failures_in_a_row: int = 0

    async def verdicts(self) -> Verdicts:
        speaker, panel = self.speaker, self.speaker.panel
        asked, samples = questions(panel), range(panel.judge.samples)
        ballots = await asyncio.gather(
            *(asyncio.gather(*(self._ballot(question, n) for n in samples)) for question in asked)
        )
        verdicts = votes.count(panel, ballots)
        for evidence in speaker.evidence.values():  # what no call got as far as showing
            for part in evidence.parts:
                status = "left-out" if part.present else part.status
                self.seen.setdefault(part.label, Exhibit(part, status, part.note).record())
        judge = msgspec.to_builtins(panel.judge) | (
            {"version": speaker.version} if speaker.version else {}
        )
        verdicts.details |= {
            "judge": judge,
            "judge_output": self._output(),
            "usage": usage.total(speaker.usage),
            "calls": self.calls,
            "cached_calls": self.cached,
            "evidence": list(self.seen.values()),
            "isolation": speaker.isolation,
            "judge_logs": speaker.logs,
            "warnings": list(
                dict.fromkeys([*panel.warnings, *speaker.warnings, *self._failed(ballots)])
            ),
        }
        return verdicts

    def _output(self) -> str:
        if len(self.replies) == 1:
            return clip(next(iter(self.replies.values())), _MAX_OUTPUT)
        replies = sorted(self.replies.items())
        text = "\n\n".join(f"[{label}, sample {n + 1}]\n{reply}" for (label, n), reply in replies)
        return clip(text, _MAX_OUTPUT)

    def _failed(self, ballots: list[list[votes.Ballot]]) -> list[str]:
        if self.speaker.panel.judge.samples == 1:
            return []
        cast = (vote for samples in ballots for ballot in samples for vote in ballot.values())
        return [
            f"a sample did not vote: {describe(vote)}"
            for vote in cast
            if isinstance(vote, Exception)
        ]

    async def _ballot(self, question: Question, sample: int) -> votes.Ballot:
        try:
            return dict(await self._answers(question, sample))
        except BatchTooLarge:
            first, second = await asyncio.gather(
                *(self._ballot(half, sample) for half in question.halves())
            )
            return first | second
        except Unusable as error:
            self.hopeless = str(error)
            cause: Exception = GraderError(self.hopeless)
        except (GraderError, SubmissionError) as error:
            cause = error
        except Exception as error:  # a fault of ours, or of a registered backend
            cause = GraderError(describe(error))
        return {criterion.name or "": cause for criterion in question.criteria}

    async def _answers(self, question: Question, sample: int) -> dict[str, Answer]:
        speaker, settings = self.speaker, self.speaker.court.settings
        if (evidence := speaker.evidence.get(question.files)) and evidence.absence:
            raise SubmissionError(evidence.absence)
        key = self._key(question, sample) if settings.cache else ""
        entry = cache.load(settings.cache, key) if settings.cache else None
        if entry and self._is_whole(entry, question):
            self.cached += 1
        elif settings.replay:
            raise GraderError(f"--reward-replay: no cached verdict for {question.label}")
        else:
            entry = await self._live(question)
            if settings.cache:
                cache.store(settings.cache, key, entry)
        if entry.split:
            raise BatchTooLarge
        speaker.version = entry.version
        self.seen |= {record["path"]: record for record in entry.evidence}
        if entry.refusal:
            raise SubmissionError(entry.refusal)
        self.replies[question.label, sample] = entry.reply
        return speaker.read(question, entry.reply)

    def _is_whole(self, entry: cache.Entry, question: Question) -> bool:
        try:
            return bool(entry.split or entry.refusal or self.speaker.read(question, entry.reply))
        except (InvalidAnswer, ValueError):
            return False

    def _key(self, question: Question, sample: int) -> str:
        speaker, settings = self.speaker, self.speaker.court.settings
        judge, evidence = speaker.panel.judge, speaker.evidence.get(question.files)
        return cache.key_of(
            [speaker.panel.kind, judge.model, judge.reasoning_effort, speaker.identity(question)],
            [prompt.LAYOUT_VERSION, prompt.template_and_task(question, speaker.panel.template)],
            [question.schema, evidence and evidence.digest],
            [sample, settings.repeat, settings.perturbation],
        )

    async def _live(self, question: Question) -> cache.Entry:
        speaker = self.speaker
        await speaker.prepare(question)
        async with speaker.turn(question):
            if self.hopeless:
                raise Unusable(self.hopeless)
            entry = cache.Entry(version=speaker.version)
            try:
                entry.reply = credentials.redact(
                    await self._with_retries(question), speaker.court.secrets
                )
            except Unusable as error:
                self.hopeless = str(error)  # before the next in line takes this turn
                raise
            except SubmissionError as error:
                entry.refusal = credentials.redact(str(error), speaker.court.secrets)
            except BatchTooLarge as error:
                if len(question.criteria) == 1:
                    raise GraderError(str(error)) from None
                entry.split = True
        entry.evidence = [
            {**record, "excerpt": credentials.redact(record["excerpt"], speaker.court.secrets)}
            if "excerpt" in record
            else record
            for record in speaker.seen(question)
        ]
        return entry

    async def _with_retries(self, question: Question) -> str:
        seconds = self.speaker.panel.judge.timeout
        invalid, failures, correction, last = 0, 0, "", "no reply"
        try:
            async with asyncio.timeout(seconds) as limit:
                while invalid < MAX_ANSWERS and failures < MAX_FAILURES:
                    try:
                        self.calls += 1
                        reply = await self.speaker.ask(question, correction)
                        self.speaker.read(question, reply)
                    except InvalidAnswer as error:
                        invalid, last, correction = (
                            invalid + 1,
                            str(error),
                            prompt.correction(str(error)),
                        )
                    except Transient as error:
                        failures, last = failures + 1, str(error)
                        backoff = min(_FIRST_PAUSE * 2 ** (failures - 1), _LONGEST_PAUSE)
                        pause = max(error.retry_after, backoff * random.uniform(0.75, 1))
                        if asyncio.get_running_loop().time() + pause >= (limit.when() or 0):
                            raise TimeoutError from None
                        await asyncio.sleep(pause if failures < MAX_FAILURES else 0)
                    else:
                        self.failures_in_a_row = 0
                        return reply
            cause = f"no valid verdict in {invalid + failures} attempts: {last}"
        except TimeoutError:
            cause = f"no verdict within the judge's timeout of {seconds:g} s: {last}"
        self.failures_in_a_row += invalid < MAX_ANSWERS
        raise (Unusable if self.failures_in_a_row >= _OUTAGE else GraderError)(cause)
