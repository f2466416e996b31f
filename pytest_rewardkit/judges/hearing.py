"""Ask one panel's questions: from the cache or with retries, for each sample."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from pytest_rewardkit.errors import GraderError, SubmissionError, describe
from pytest_rewardkit.judges import cache, credentials, prompt, usage, votes
from pytest_rewardkit.judges.evidence import Evidence
from pytest_rewardkit.judges.exhibits import Exhibit
from pytest_rewardkit.judges.limits import NotAsked
from pytest_rewardkit.judges.models import AgentJudge, JevJudge, Panel, Verdicts
from pytest_rewardkit.judges.questions import Answer, InvalidAnswer, Question, questions
from pytest_rewardkit.judges.retries import Caller
from pytest_rewardkit.judges.speaker import BatchTooLarge, Court, Speaker, Unusable
from pytest_rewardkit.scoring.score import clip

_MAX_CAUSE = 1000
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
    speaker = speaker_for(panel, evidence, court)
    return await _Hearing(speaker, Caller(speaker), speaker.endpoint()).verdicts()


@dataclass
class _Hearing:
    speaker: Speaker
    caller: Caller
    endpoint: dict[str, str]
    replies: dict[tuple[str, int], str] = field(default_factory=dict)
    listings: dict[str, cache.Listing] = field(default_factory=dict)  # by key
    latest: dict[tuple[str, ...], tuple[object, str]] = field(default_factory=dict)  # by files
    cached: int = 0
    hopeless: str | None = None

    async def verdicts(self) -> Verdicts:
        speaker, panel = self.speaker, self.speaker.panel
        asked, samples = questions(panel), range(panel.judge.samples)
        ballots = await asyncio.gather(
            *(asyncio.gather(*(self._ballot(question, n) for n in samples)) for question in asked)
        )
        verdicts = votes.count(panel, ballots)
        judge = msgspec.to_builtins(panel.judge) | (
            {"version": speaker.version} if speaker.version else {}
        )
        verdicts.details |= {
            "judge": judge,
            "judge_output": self._output(),
            "usage": usage.total(speaker.usage),
            "calls": self.caller.calls,
            "cached_calls": self.cached,
            "evidence": self._evidence(),
            "isolation": speaker.isolation,
            "judge_logs": speaker.logs,
            "warnings": list(
                dict.fromkeys([*panel.warnings, *speaker.warnings, *self._failed(ballots)])
            ),
        }
        return verdicts

    def _evidence(self) -> list[dict[str, Any]]:
        shown = [record for listing in self.listings.values() for record in listing.evidence]
        records = {record["path"]: record for record in shown}
        for evidence in self.speaker.evidence.values():
            for part in evidence.parts:
                if part.label not in records:
                    unjudged = ("left-out", "no verdict was given on it")
                    state = unjudged if part.present else (part.status, part.note)
                    records[part.label] = Exhibit(part, *state).record(self.speaker.court.secrets)
        return list(records.values())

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
        except Exception as error:
            if isinstance(error, Unusable):
                self.hopeless = str(error)
            kinds = (kind for kind in (SubmissionError, NotAsked) if isinstance(error, kind))
            cause = next(kinds, GraderError)(self._safe(error))
        return {criterion.name or "": cause for criterion in question.criteria}

    def _safe(self, error: Exception) -> str:
        """A provider may quote the key. It is taken out first, so that no cut leaves half of it."""
        said = str(error) if isinstance(error, Unusable) else describe(error)
        return clip(credentials.redact(said, self.speaker.court.secrets), _MAX_CAUSE)

    async def _answers(self, question: Question, sample: int) -> dict[str, Answer]:
        speaker, settings = self.speaker, self.speaker.court.settings
        if (evidence := speaker.evidence.get(question.files)) and evidence.absence:
            raise SubmissionError(evidence.absence)
        key = self._key(question, sample) if settings.cache else ""
        entry = cache.load(settings.cache, key, cache.Entry) if settings.cache else None
        if entry and self._is_whole(entry, question):
            self.cached += 1
            self._recall(entry.listing)
        elif settings.replay:
            raise NotAsked(f"--reward-replay: {settings.cache} has no verdict on this evidence")
        else:
            entry = await self._live(question)
            self._store(key, entry)
        if entry.split:
            raise BatchTooLarge
        speaker.version = entry.version
        if entry.refusal:
            raise SubmissionError(entry.refusal)
        self.replies[question.label, sample] = entry.reply
        return speaker.read(question, entry.reply)

    def _store(self, key: str, stored: cache.Entry | cache.Listing) -> None:
        if folder := self.speaker.court.settings.cache:
            try:
                cache.store(folder, key, stored)
            except OSError as error:  # the verdict is paid for, and stands
                self.speaker.warnings.append(f"cannot write to {folder}: {error.strerror}")

    def _recall(self, key: str | None) -> None:
        folder = self.speaker.court.settings.cache
        if folder and key and key not in self.listings:
            self.listings[key] = cache.load(folder, key, cache.Listing) or cache.Listing(
                evidence=[]
            )

    def _listed(self, question: Question) -> str | None:
        """The key of what the judge saw, worked out once for all who saw the same."""
        if not (records := self.speaker.seen(question)):
            return None
        known, key = self.latest.get(question.files, (None, ""))
        if known is not records:
            self.latest[question.files] = records, (key := cache.key_of(records))
            self.listings[key] = cache.Listing(evidence=records)
            self._store(key, self.listings[key])
        return key

    def _is_whole(self, entry: cache.Entry, question: Question) -> bool:
        try:
            return bool(entry.split or entry.refusal or self.speaker.read(question, entry.reply))
        except (InvalidAnswer, ValueError):
            return False

    def _key(self, question: Question, sample: int) -> str:
        speaker, settings = self.speaker, self.speaker.court.settings
        judge, evidence = speaker.panel.judge, speaker.evidence.get(question.files)
        key = cache.key_of(
            [speaker.panel.kind, judge.model, judge.reasoning_effort, speaker.identity(question)],
            [prompt.LAYOUT_VERSION, prompt.template_and_task(question, speaker.panel.template)],
            [question.schema, evidence and evidence.digest],
            [sample, settings.repeat, settings.perturbation],
        )
        if settings.cache and settings.replay and not self.endpoint:
            return cache.at_only_endpoint(settings.cache, key)
        return cache.at_endpoint(key, self.endpoint)

    async def _live(self, question: Question) -> cache.Entry:
        speaker = self.speaker
        await speaker.prepare(question)
        async with speaker.turn(question):
            if self.hopeless:
                raise Unusable(self.hopeless)
            entry = cache.Entry(version=speaker.version)
            try:
                entry.reply = credentials.redact(
                    await self.caller.reply(question), speaker.court.secrets
                )
            except Unusable as error:
                self.hopeless = str(error)  # before the next in line takes this turn
                raise
            except SubmissionError as error:
                entry.refusal = self._safe(error)
            except BatchTooLarge as error:
                if len(question.criteria) == 1:
                    raise GraderError(str(error)) from None
                entry.split = True
        entry.listing = self._listed(question)
        return entry
