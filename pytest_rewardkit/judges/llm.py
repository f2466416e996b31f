"""The LLM judge, through litellm."""

import asyncio
import contextlib
import json
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from typing import Any

from pytest_rewardkit.errors import SubmissionError
from pytest_rewardkit.judges import client, credentials, failures, fitting, formats, prompt, usage
from pytest_rewardkit.judges.evidence import Evidence
from pytest_rewardkit.judges.fitting import Showing
from pytest_rewardkit.judges.models import Panel
from pytest_rewardkit.judges.questions import InvalidAnswer, Question, is_claude, questions
from pytest_rewardkit.judges.speaker import Adjusted, Court, Speaker, Unusable

_USED_CONTEXT = 0.85  # the rest is for the reply, and for another tokenizer
_CACHEABLE_CHARACTERS = 4000  # providers cache no prefix under about 1,024 tokens
_LEAD_SECONDS, _LEAD_CHARACTERS_A_SECOND = 5, 40_000
_OUTPUT_TOKENS, _OUTPUT_TOKENS_A_CRITERION = 4096, 400
_THINKING_TOKENS = {"high": 8192, "xhigh": 16384, "max": 32768}
_SUBSCRIPTION = "CLAUDE_CODE_OAUTH_TOKEN"
_INPUT_MARGIN = 1.6  # for another tokenizer, and for the price of writing to a cache
_NO_REFUSALS = ("OTHER", "RECITATION", "LANGUAGE")  # of Gemini's; litellm calls them filtered
_AS_LONG_AS_MEDIA = "x " * fitting.MEDIA_TOKENS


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
        self._showings: dict[tuple[str, ...], asyncio.Future[Showing]] = {}
        self._leads: dict[object, asyncio.Event] = {}
        self._refused: set[str] = set()  # optional parameters that the provider does not take

    def _lead_of(self, question: Question) -> object:
        """Equal for calls that begin alike. Providers put the schema first, and then a template."""
        names = [found.name for found in question.criteria] if self.panel.template else []
        return question.files, json.dumps(question.schema), *names

    async def prepare(self, question: Question) -> None:
        if not self._showings:
            self.court.converter.start(self.evidence.values())
        if question.files not in self._showings:
            self._showings[question.files] = asyncio.ensure_future(self._show(question.files))
        await self._showings[question.files]

    async def _show(self, files: tuple[str, ...]) -> Showing:
        model = client.describe_model(self._model)
        shown = await self.court.converter.exhibits(self.evidence[files])
        if not model.sees:
            self._require_named_images(files, at_most=0)
            shown = fitting.without(shown, "image", f"{self._model} takes no image")
        if not model.hears:
            shown = fitting.without(shown, "audio", f"{self._model} takes no audio")
        if model.listed_as and not model.reasons:
            self._effort_is_idle()
        return Showing(shown, self._room(files, model.context), client.count_tokens, self.court)

    def _require_named_images(self, files: tuple[str, ...], *, at_most: int) -> None:
        """Those that the submission merely left in a folder must not make a grader error."""
        if sum(map(formats.is_image, [*files, self.panel.judge.reference or ""])) > at_most:
            raise Unusable(f"the judge file names more images than {self._model} takes: {at_most}")

    def _effort_is_idle(self) -> None:
        settings = self.court.settings
        chosen = self.panel.judge.reasoning_effort not in (None, "medium")
        if chosen and not (settings.judge or settings.effort):
            self.warnings.append(f"judge.reasoning_effort has no effect with {self._model}")

    def _room(self, files: tuple[str, ...], context: int) -> float:
        """The tokens that are left for evidence."""
        longest = max(
            len("".join(prompt.template_and_task(question, self.panel.template)).encode())
            for question in self._questions[files]
        )
        return context * _USED_CONTEXT - longest / 3 - prompt.FENCE_TOKENS

    def seen(self, question: Question) -> list[dict[str, Any]]:
        return self._showings[question.files].result().records

    def _shares_prefix(self, question: Question) -> bool:
        return self._sharers[self._lead_of(question)] > 1

    @contextlib.asynccontextmanager
    async def turn(self, question: Question) -> AsyncIterator[None]:
        """A provider's cache is filled once it begins to answer, so one call goes ahead."""
        size = self._showings[question.files].result().characters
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
        sent = self._showings[question.files].result().blocks
        request = self._request(question, sent, correction)
        async with self.court.limits.call(self._most_it_costs(question, request)) as charge:
            used = usage.of_call(self._model, None, estimated=True)  # unless a reply says more
            try:
                response = await client.litellm().acompletion(**request)
                used = self._usage(response)
            except Exception as error:
                if not failures.may_be_billed(error):
                    used = {}
                raise self._next_step(error, question, request, sent) from None
            finally:
                self.usage.append(used)
                charge.usd = used.get("cost_usd", charge.usd) if used else 0
        return _text_of(response)

    def _next_step(
        self, error: Exception, question: Question, request: dict[str, Any], sent: object
    ) -> Exception:
        """Change the request if that can help, or else say whose fault `error` is."""
        showing = self._showings[question.files].result()
        is_current = sent is showing.blocks  # else another call has changed it meanwhile
        if failures.overflows(error):
            if is_current:
                context = failures.stated_context(error)
                showing.shrink(context and self._room(question.files, context))
            return Adjusted(f"the prompt is too long for {self._model}")
        kinds = showing.media() | showing.media(references=True)
        if (most := failures.most_media(error)) is not None and (kinds or not is_current):
            kind = "audio" if "audio" in kinds and not most else "image"
            why = f"{self._model} takes {f'at most {most} images' if most else f'no {kind}'}"
            if is_current:
                if kind == "image":
                    self._require_named_images(question.files, at_most=most)
                showing.leave_out(kind, why, beyond=most)
            return Adjusted(why)
        if (parameter := failures.refused_parameter(error)) in request:
            self._refused.add(parameter)
            if parameter == "reasoning_effort":
                self._effort_is_idle()
            return Adjusted(f"{self._model} takes no {parameter}")
        return failures.classified(
            error,
            self._model,
            has_media=bool(showing.media()),
            variable=_SUBSCRIPTION if "api_key" in request else "",
        )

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
        return {name: value for name, value in request.items() if name not in self._refused}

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
        tokens = getattr(counts, "prompt_tokens", 0)
        cost = getattr(counts, "cost", None)  # OpenRouter states it
        if (estimated := not isinstance(cost, int | float)) and tokens:
            listed = client.describe_model(self._model).listed_as == self._model
            cost = response._hidden_params.get("response_cost") if listed else None
        return usage.of_call(
            self._model,
            cost,
            estimated=estimated,
            input_tokens=tokens,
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
    native = (getattr(choice, "provider_specific_fields", None) or {}).get("native_finish_reason")
    if choice.finish_reason == "length" or native in _NO_REFUSALS:
        # Even if it ends in an object, which may be a quote from the submission.
        raise InvalidAnswer(f"the reply was cut off ({native or choice.finish_reason})")
    extra = getattr(choice.message, "provider_specific_fields", None) or {}
    refusal = getattr(choice.message, "refusal", None) or extra.get("refusal")
    if refusal or choice.finish_reason in ("content_filter", "refusal"):
        raise SubmissionError(
            f"the provider refused the submission: {refusal or choice.finish_reason}"
        )
    if not choice.message.content:
        raise InvalidAnswer("the reply is empty")
    return str(choice.message.content)
