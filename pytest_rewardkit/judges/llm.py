"""The LLM judge, through litellm."""

import asyncio
import contextlib
import json
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from pytest_rewardkit.errors import GraderError, SubmissionError
from pytest_rewardkit.judges import client, credentials, exhibits, failures, formats, prompt, usage
from pytest_rewardkit.judges.evidence import Evidence
from pytest_rewardkit.judges.exhibits import Exhibit
from pytest_rewardkit.judges.models import Panel
from pytest_rewardkit.judges.questions import InvalidAnswer, Question, is_claude, questions
from pytest_rewardkit.judges.speaker import Court, Overflow, Speaker, Unusable

_SHRINK, _SMALLEST_CONTEXT = 0.5, 300
_CACHEABLE_CHARACTERS = 4000  # providers cache no prefix under about 1,024 tokens
_LEAD_SECONDS, _LEAD_CHARACTERS_A_SECOND = 5, 40_000
_OUTPUT_TOKENS, _OUTPUT_TOKENS_A_CRITERION = 4096, 400
_THINKING_TOKENS = {"high": 8192, "xhigh": 16384, "max": 32768}
_SUBSCRIPTION = "CLAUDE_CODE_OAUTH_TOKEN"
_INPUT_MARGIN = 1.6  # for another tokenizer, and for the price of writing to a cache
_AS_LONG_AS_MEDIA = "x " * exhibits.MEDIA_TOKENS


@dataclass
class _Prefix:
    """The evidence of one list of files, as it is sent."""

    whole: list[Exhibit]
    tokens: float
    fitted: list[Exhibit] = field(default_factory=list)
    blocks: list[prompt.Block] = field(default_factory=list)
    records: list[dict[str, Any]] = field(default_factory=list)
    characters: int = 0


class LLMSpeaker(Speaker):
    def __init__(
        self, panel: Panel, evidence: Mapping[tuple[str, ...], Evidence], court: Court
    ) -> None:
        super().__init__(panel, evidence, court)
        self._model = panel.judge.model or ""
        self._questions: dict[tuple[str, ...], list[Question]] = {}
        self._sharers: Counter[object] = Counter()
        for question in questions(panel):
            self._questions.setdefault(question.files, []).append(question)
            self._sharers[self._lead_of(question)] += panel.judge.samples
        self._prefixes: dict[tuple[str, ...], asyncio.Future[_Prefix]] = {}
        self._leads: dict[object, asyncio.Event] = {}

    def _lead_of(self, question: Question) -> object:
        """Equal for calls that begin alike. Providers put the schema first, and then a template."""
        names = [found.name for found in question.criteria] if self.panel.template else []
        return question.files, json.dumps(question.schema), *names

    async def prepare(self, question: Question) -> None:
        if not self._prefixes:
            self.court.converter.start(self.evidence.values())
        if question.files not in self._prefixes:
            self._prefixes[question.files] = asyncio.ensure_future(self._prefix(question.files))
        await self._prefixes[question.files]

    async def _prefix(self, files: tuple[str, ...]) -> _Prefix:
        model = client.describe_model(self._model)
        shown = await self.court.converter.exhibits(self.evidence[files])
        if not model.sees:
            if any(map(formats.is_image, files)):
                raise Unusable(f"judge.files names an image, and {self._model} takes none")
            shown = exhibits.without(shown, "image", f"{self._model} takes no images")
        if not model.hears:
            shown = exhibits.without(shown, "audio", f"{self._model} takes no audio")
        effort, settings = self.panel.judge.reasoning_effort, self.court.settings
        overridden = settings.judge or settings.effort
        if model.listed and not model.reasons and effort not in (None, "medium") and not overridden:
            self.warnings.append(f"judge.reasoning_effort has no effect with {self._model}")
        longest = max(
            sum(map(len, prompt.template_and_task(question, self.panel.template)))
            for question in self._questions[files]
        )
        prefix = _Prefix(shown, model.context * 0.85 - longest / 2)
        self._fit(prefix)
        return prefix

    def _fit(self, prefix: _Prefix) -> None:
        prefix.fitted = fitted = exhibits.fit(prefix.whole, prefix.tokens, client.count_tokens)
        prefix.blocks = prompt.evidence_blocks(fitted, self.court.settings.perturbation)
        prefix.records = [found.record(self.court.secrets) for found in fitted]
        prefix.characters = sum(
            len(found.text) + _CACHEABLE_CHARACTERS * bool(found.url) for found in fitted
        )

    def _shrink(self, prefix: _Prefix) -> None:
        size = sum(
            client.count_tokens(found.text) + exhibits.MEDIA_TOKENS * bool(found.url)
            for found in prefix.fitted
        )
        prefix.tokens = min(prefix.tokens, size) * _SHRINK
        if prefix.tokens < _SMALLEST_CONTEXT:
            raise GraderError(f"the prompt does not fit the context of {self._model}")
        self._fit(prefix)

    def seen(self, question: Question) -> list[dict[str, Any]]:
        return self._prefixes[question.files].result().records

    def _shares_prefix(self, question: Question) -> bool:
        return self._sharers[self._lead_of(question)] > 1

    @contextlib.asynccontextmanager
    async def turn(self, question: Question) -> AsyncIterator[None]:
        """A provider's cache is filled once it begins to answer, so one call goes ahead."""
        size = self._prefixes[question.files].result().characters
        ours = asyncio.Event()
        if size >= _CACHEABLE_CHARACTERS and self._shares_prefix(question):
            lead = self._leads.setdefault(self._lead_of(question), ours)
            if lead is not ours:
                await lead.wait()
        async with self.court.limits.llm.taken():
            # A reply that is not streamed hides when it began; this is ample to read the prompt.
            patience = _LEAD_SECONDS + size / _LEAD_CHARACTERS_A_SECOND
            timer = asyncio.get_running_loop().call_later(patience, ours.set)
            try:
                yield
            finally:
                timer.cancel()
                ours.set()

    async def ask(self, question: Question, correction: str) -> str:
        prefix = self._prefixes[question.files].result()
        sent = prefix.blocks
        request = self._request(question, sent, correction)
        async with self.court.limits.call(self._most_it_costs(question, request)) as charge:
            try:
                response = await client.litellm().acompletion(**request)
            except Exception as error:
                if not failures.may_be_billed(error):
                    charge.usd = 0
                if failures.overflows(error):
                    if sent is prefix.blocks:  # else another call has cut it meanwhile
                        self._shrink(prefix)
                    raise Overflow(f"the prompt is too long for {self._model}") from None
                raise failures.classified(
                    error,
                    self._model,
                    has_media=any(one.url and not one.part.reference for one in prefix.fitted),
                    variable=_SUBSCRIPTION if "api_key" in request else "",
                ) from None
            self.usage.append(used := self._usage(response))
            charge.usd = used.get("cost_usd", charge.usd)
        return _text_of(response)

    def _request(
        self, question: Question, blocks: list[prompt.Block], correction: str
    ) -> dict[str, Any]:
        judge = self.panel.judge
        system, task = prompt.template_and_task(question, self.panel.template)
        # Others cache by themselves, and on Gemini the mark costs an extra request.
        if blocks and is_claude(self._model) and self._shares_prefix(question):
            blocks = [*blocks[:-1], {**blocks[-1], "cache_control": {"type": "ephemeral"}}]
        request: dict[str, Any] = {
            "model": self._model,
            "messages": [
                {"role": "system", "content": system},
                {"role": "user", "content": [*blocks, prompt.text_block(task + correction)]},
            ],
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "verdict", "schema": question.schema, "strict": True},
            },
            "timeout": judge.timeout,
            "max_retries": 0,
            "drop_params": True,
        }
        if judge.reasoning_effort != "medium" or client.describe_model(self._model).reasons:
            request["reasoning_effort"] = judge.reasoning_effort
        token = credentials.subscription(_SUBSCRIPTION, "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
        if token and self._model.startswith(("anthropic/", "claude")):
            request["api_key"] = token
        return request

    def _most_it_costs(self, question: Question, request: dict[str, Any]) -> float:
        """Under a budget, cap the reply's length, or there is no most."""
        if self.court.settings.budget is None:
            return 0
        room = _OUTPUT_TOKENS + _OUTPUT_TOKENS_A_CRITERION * len(question.criteria)
        room += _THINKING_TOKENS.get(self.panel.judge.reasoning_effort or "", 0)
        request["max_tokens"] = min(room, client.describe_model(self._model).max_output or room)
        system, user = (message["content"] for message in request["messages"])
        texts = [
            system,
            json.dumps(question.schema),
            *(block.get("text", _AS_LONG_AS_MEDIA) for block in user),
        ]
        tokens = int(sum(map(client.count_tokens, texts)) * _INPUT_MARGIN)
        if (cost := client.price(self._model, tokens, request["max_tokens"])) is None:
            raise Unusable(
                f"--reward-budget cannot be kept: {self._model} has no known price. "
                "Use --reward-max-calls"
            )
        return cost

    def _usage(self, response: Any) -> usage.Usage:
        counts = getattr(response, "usage", None)
        cached = getattr(counts, "prompt_tokens_details", None)
        listed = client.describe_model(self._model).listed
        return usage.of_call(
            self._model,
            response._hidden_params.get("response_cost") if listed else None,
            estimated=True,
            input_tokens=getattr(counts, "prompt_tokens", 0),
            output_tokens=getattr(counts, "completion_tokens", 0),
            cache_read_input_tokens=getattr(cached, "cached_tokens", 0),
            cache_creation_input_tokens=getattr(cached, "cache_creation_tokens", 0),
            reasoning_output_tokens=getattr(
                getattr(counts, "completion_tokens_details", None), "reasoning_tokens", 0
            ),
        )


def _text_of(response: Any) -> str:
    if not response.choices:
        raise InvalidAnswer("the reply has no choices")
    choice = response.choices[0]
    extra = getattr(choice.message, "provider_specific_fields", None) or {}
    refusal = getattr(choice.message, "refusal", None) or extra.get("refusal")
    if refusal or choice.finish_reason in ("content_filter", "refusal"):
        raise SubmissionError(
            f"the provider refused the submission: {refusal or choice.finish_reason}"
        )
    if not choice.message.content:
        raise InvalidAnswer("the reply is empty")
    return str(choice.message.content)
