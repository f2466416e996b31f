"""A run as text. Every step is kept; over budget, the longest contents are shortened."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_rewardkit.errors import SubmissionError
from pytest_rewardkit.sandbox import places
from pytest_rewardkit.sandbox.places import StrPath
from pytest_rewardkit.scoring.score import clip
from pytest_rewardkit.trajectory import reader
from pytest_rewardkit.trajectory.model import Agent, Trajectory, text_of

Line = tuple[str, str]  # a label, which is never cut, and its content

_CHARACTERS_PER_TOKEN = 4
_CUT_NOTE = 32  # what `clip` adds
_LEAST_CONTENT = 200  # of a line, once steps must go
_STEP, _CALL = "[step ", "  call "


def lines(trajectory: Trajectory) -> Iterator[Line]:
    """Only a label begins a line, so that no message can pass for a step or a tool's result."""
    for label, content in _entries(trajectory, "agent"):
        yield " ".join(label.splitlines()), "\n    | ".join(content.splitlines())


def _entries(trajectory: Trajectory, title: str) -> Iterator[Line]:
    name = trajectory.agent.name if isinstance(trajectory.agent, Agent) else trajectory.agent
    yield f"=== {title}: ", name or "unnamed"
    for number, step in enumerate(trajectory.own_steps, 1):
        yield f"{_STEP}{step.step_id or number}, {step.source or 'agent'}] ", step.text
        if step.reasoning_content:
            yield "  reasoning: ", step.reasoning_content
        for call in step.tool_calls or ():
            arguments = json.dumps(call.arguments, ensure_ascii=False)
            yield f"{_CALL}{call.function_name[:100]}: ", arguments
        for result in step.results:
            yield "  result: ", text_of(result.content)
    for subagent in trajectory.subagents:
        yield from _entries(subagent, "sub-agent")
    for continuation in trajectory.continuations:
        yield from _entries(continuation, f"continuation of the {title.rpartition(' ')[2]}")


def fair_share(sizes: Sequence[float], budget: float) -> float:
    """The cap at which `sizes` add up to `budget`: only the largest are cut."""
    for index, size in enumerate(ordered := sorted(sizes)):
        if size > (cap := budget / (len(ordered) - index)):
            return max(cap, 0)
        budget -= size
    return float("inf")


def render(all_lines: Sequence[Line], characters: float = float("inf")) -> tuple[str, bool]:
    """The text, and whether anything in it was shortened."""
    room = characters - sum(len(label) + 1 for label, _ in all_lines)
    cap = fair_share([len(content) for _, content in all_lines], room)

    def fitted(content: str) -> str:
        if len(content) <= cap:
            return content
        return (
            clip(content, int(cap) - _CUT_NOTE)
            if cap > 2 * _CUT_NOTE
            else f"{content[: int(cap)]}…"
        )

    return "\n".join(label + fitted(content) for label, content in all_lines), cap != float("inf")


def at_most(all_lines: Sequence[Line], characters: int) -> tuple[str, int]:
    """The text, and how many steps it lacks: none, unless their labels alone are too long."""
    if sum(len(label) + 2 for label, _ in all_lines) <= characters:
        return render(all_lines, characters)[0], 0
    first, last = (_fitting(ordered, characters / 2) for ordered in (all_lines, all_lines[::-1]))
    middle = [label for label, _ in all_lines[first : len(all_lines) - last]]
    steps = sum(label.startswith(_STEP) for label in middle)
    calls = Counter(label[len(_CALL) : -2] for label in middle if label.startswith(_CALL))
    gap = f"=== {steps:,} steps are left out. Their calls: {dict(calls.most_common(50))}", ""
    kept = [*all_lines[:first], gap, *all_lines[len(all_lines) - last :]]
    return render(kept, characters)[0], steps


def _fitting(ordered: Sequence[Line], characters: float) -> int:
    for count, (label, content) in enumerate(ordered):
        if (characters := characters - len(label) - 2 - min(len(content), _LEAST_CONTENT)) < 0:
            return count
    return len(ordered)


def format_trajectory(
    path: StrPath,
    *,
    max_tokens: int = 5000,
    model: str = "anthropic/claude-opus-5-5",
    warnings_out: list[str] | None = None,
) -> str:
    """An ATIF file as a judge sees it. Tokens are estimated alike for every `model`."""
    try:
        trajectory = reader.read(places.current().locate(Path(path).absolute()))
    except SubmissionError as error:
        raise _UnusableTrajectory(str(error)) from None
    text, cut = render(list(lines(trajectory)), max_tokens * _CHARACTERS_PER_TOKEN)
    if cut and warnings_out is not None:
        warnings_out.append(f"the trajectory was shortened to about {max_tokens} tokens")
    return text


class _UnusableTrajectory(SubmissionError, ValueError):
    """Callers of `format_trajectory` catch ValueError."""
