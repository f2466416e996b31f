"""The JEV judge, through typesafe-sdk."""

import contextlib
import json
from collections.abc import Mapping
from typing import Any

from pytest_rewardkit.errors import GraderError
from pytest_rewardkit.judges import fitting, usage
from pytest_rewardkit.judges.evidence import Evidence
from pytest_rewardkit.judges.fitting import Showing
from pytest_rewardkit.judges.models import Panel
from pytest_rewardkit.judges.questions import Answer, InvalidAnswer, Question
from pytest_rewardkit.judges.scales import Rubric
from pytest_rewardkit.judges.speaker import Adjusted, Court, Speaker, Transient, Unusable

_CONTEXT_TOKENS = 30_000  # the smallest that is listed for it is 32,000
_BYTES_A_TOKEN = 3


class JevSpeaker(Speaker):
    def __init__(
        self, panel: Panel, evidence: Mapping[tuple[str, ...], Evidence], court: Court
    ) -> None:
        super().__init__(panel, evidence, court)
        self._showings: dict[tuple[str, ...], Showing] = {}

    async def prepare(self, question: Question) -> None:
        import typesafe_sdk  # noqa: F401

        if self.court.settings.budget is not None:
            raise Unusable(
                "--reward-budget cannot be kept: JEV reports no cost. Use --reward-max-calls"
            )
        files = question.files
        if not self._showings:
            self.court.converter.start(self.evidence.values())
        whole = await self.court.converter.exhibits(self.evidence[files])
        if files not in self._showings:
            whole = fitting.without(whole, "image", "JEV takes only text")
            self._showings[files] = Showing(whole, _CONTEXT_TOKENS, _tokens, self.court)

    def seen(self, question: Question) -> list[dict[str, Any]]:
        return self._showings[question.files].records

    def turn(self, question: Question) -> contextlib.AbstractAsyncContextManager[None]:
        return self.court.limits.llm.taken()

    async def ask(self, question: Question, correction: str) -> str:
        import typesafe_sdk as sdk

        showing = self._showings[question.files]
        blocks = showing.blocks
        asked = {
            key: sdk.Score(
                instructions=found.description, criteria=list(found.output_format.levels)
            )
            if isinstance(found.output_format, Rubric)
            else sdk.Noul(instructions=found.description)
            for key, found in question.keyed.items()
        }
        judge = self.panel.judge
        try:
            async with (
                sdk.AsyncTypeSafeClient(
                    model=judge.model,
                    timeout=judge.timeout,
                    retry=sdk.RetryPolicy(max_retries=0, timeout=None),
                ) as client,
                self.court.limits.call(0),
            ):
                response = await client.system_one(
                    "".join(block["text"] for block in blocks), asked
                )
        except sdk.TypeSafeError as error:
            if getattr(error, "status", None) != 413:
                raise _classified(error) from None
            if blocks is showing.blocks:
                showing.shrink(None)
            raise Adjusted("the evidence is too long for JEV") from None
        tokens = {
            name: getattr(response.usage, name, 0) for name in ("input_tokens", "output_tokens")
        }
        self.usage.append(usage.of_call(response.model, None, estimated=False, **tokens))
        return json.dumps(
            {key: answer.model_dump(mode="json") for key, answer in response.answers.items()}
        )

    def read(self, question: Question, reply: str) -> dict[str, Answer]:
        document, answers = json.loads(reply), {}
        for key, criterion in question.keyed.items():
            scale, answer = criterion.output_format, document.get(key, {})
            field, top = (
                ("score", len(scale.levels) - 1) if isinstance(scale, Rubric) else ("noul", 1)
            )
            native = answer.get(field)
            if not isinstance(native, int | float) or not 0 <= native <= top:
                raise InvalidAnswer(f"{key}: {native!r} is not a number from 0 to {top}")
            value = native / top if field == "score" else float(native >= 0.5)
            answers[criterion.name or key] = Answer(
                native, value, confidence=answer.get("confidence")
            )
        return answers


def _tokens(text: str) -> float:
    return len(text.encode(errors="replace")) / _BYTES_A_TOKEN


def _classified(error: Exception) -> Exception:
    import typesafe_sdk as sdk

    said, status = f"jev: {error}", getattr(error, "status", None)
    if isinstance(error, sdk.TypeSafeAPIResponseValidationError):
        return InvalidAnswer(said)
    if isinstance(error, sdk.TypeSafeAPIConnectionError | sdk.TypeSafeAPITimeoutError):
        return Transient(said)
    if status in (None, 401, 402, 403, 404):
        return Unusable(f"{said} (Check TYPESAFE_API_KEY and the model)")
    if status in (408, 429) or status >= 500:
        return Transient(said, getattr(error, "headers", None))
    return GraderError(said)
