"""A typed ATIF run. Unknown fields are passed over, since newer versions add some."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec

NOT_TURNS = ("system", "user", "tool")  # so that a source of another spelling hides no turn


class _Record(msgspec.Struct, kw_only=True, gc=False):
    pass


class MediaSource(_Record):
    media_type: str = ""
    path: str = ""
    duration_sec: float | None = None


class ContentPart(_Record):
    type: str = "text"
    text: str | None = None
    source: MediaSource | None = None


# Wider than ATIF: a loose converter must not cost the agent its scores.
Content = str | list[ContentPart | str] | dict[str, Any] | bool | int | float | None
_Name = str | int | float | None


def text_of(content: Content) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if not isinstance(content, list):
        return json.dumps(content, ensure_ascii=False)
    return "\n".join(map(_text_of_part, content))


def _text_of_part(part: ContentPart | str) -> str:
    if isinstance(part, str):
        return part
    return f"[{part.type}: {part.source.path}]" if part.source else part.text or ""


class ToolCall(_Record):
    function_name: str
    tool_call_id: _Name = None
    arguments: Any = None


class ObservationResult(_Record):
    source_call_id: _Name = None
    content: Content = None


class Observation(_Record):
    results: list[ObservationResult] | None = None


class Metrics(_Record):
    prompt_tokens: int | float | None = None
    completion_tokens: int | float | None = None
    cached_tokens: int | float | None = None
    cost_usd: float | None = None


class FinalMetrics(_Record):
    total_prompt_tokens: int | float | None = None
    total_completion_tokens: int | float | None = None
    total_cached_tokens: int | float | None = None
    total_cost_usd: float | None = None


class Step(_Record):
    source: str = ""
    step_id: int | str | None = None
    message: Content = None
    reasoning_content: str | None = None
    tool_calls: list[ToolCall] | None = None
    observation: Observation | str | None = None
    metrics: Metrics | None = None
    is_copied_context: bool | None = None

    @property
    def text(self) -> str:
        return text_of(self.message)

    @property
    def results(self) -> list[ObservationResult]:
        if isinstance(self.observation, str):
            return [ObservationResult(content=self.observation)]
        return (self.observation and self.observation.results) or []

    @property
    def media(self) -> list[MediaSource]:
        contents = [self.message, *(result.content for result in self.results)]
        parts = [part for content in contents if isinstance(content, list) for part in content]
        return [part.source for part in parts if isinstance(part, ContentPart) and part.source]


class Agent(_Record):
    name: str | None = None
    version: _Name = None
    model_name: str | None = None


class Trajectory(_Record):
    """One agent's run. The totals also cover its continuations and sub-agents."""

    steps: list[Step]
    schema_version: _Name = None
    session_id: _Name = None
    trajectory_id: _Name = None
    agent: Agent | str | None = None
    final_metrics: FinalMetrics | None = None
    subagents: list["Trajectory"] = msgspec.field(
        default_factory=list, name="subagent_trajectories"
    )
    continuations: list["Trajectory"] = []
    folder: str = "."  # of its file, from that of the first

    def walk(self) -> Iterator["Trajectory"]:
        yield self
        for other in (*self.subagents, *self.continuations):
            yield from other.walk()

    @property
    def own_steps(self) -> list[Step]:
        """Its steps, without those copied from an earlier context."""
        return [step for step in self.steps if not step.is_copied_context]

    @property
    def all_steps(self) -> list[Step]:
        return [step for part in self.walk() for step in part.own_steps]

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [call for step in self.all_steps for call in step.tool_calls or ()]

    @property
    def turns(self) -> int:
        return sum(step.source not in NOT_TURNS for step in self.all_steps)

    @property
    def prompt_tokens(self) -> int:
        return int(self._total("prompt_tokens"))

    @property
    def completion_tokens(self) -> int:
        return int(self._total("completion_tokens"))

    @property
    def cached_tokens(self) -> int:
        return int(self._total("cached_tokens"))

    @property
    def cost_usd(self) -> float:
        return self._total("cost_usd")

    def _total(self, metric: str) -> float:
        # Final metrics may already include other parts of the run, so they are not added up.
        by_step = sum(getattr(step.metrics, metric, None) or 0 for step in self.all_steps)
        stated = (getattr(part.final_metrics, f"total_{metric}", None) or 0 for part in self.walk())
        return float(max(by_step, *stated))
