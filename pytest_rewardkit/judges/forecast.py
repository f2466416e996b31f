"""What a run would ask of its judges, told without importing litellm."""

import difflib
from collections.abc import Iterable, Iterator

from pytest_rewardkit.judges.agents import registry
from pytest_rewardkit.judges.models import LLMJudge, Panel
from pytest_rewardkit.judges.questions import MAX_ATTEMPTS, questions

# Only litellm knows all of its providers, so only a near miss of a usual one is pointed out.
_USUAL_PROVIDERS = ("anthropic", "azure", "bedrock", "gemini", "ollama", "openai", "openrouter")


def forecast(panels: Iterable[Panel]) -> Iterator[str]:
    total = 0
    for panel in panels:
        total += (calls := len(questions(panel)) * panel.judge.samples)
        name = getattr(panel.judge, "agent", None) or panel.judge.model or "jev"
        criteria = "1 criterion" if (count := len(panel.criteria)) == 1 else f"{count} criteria"
        yield f"{panel.file}: {_calls(calls)} to {name}, for {criteria}"
        for warning in (*panel.warnings, *_misspelling(panel)):
            yield f"warning: {panel.file}: {warning}"
    yield f"A run makes {_calls(total)} to judges, and at most {total * MAX_ATTEMPTS} with retries."


def _calls(count: int) -> str:
    return f"{count} call{'s' * (count != 1)}"


def _misspelling(panel: Panel) -> Iterator[str]:
    if isinstance(panel.judge, LLMJudge):
        first, slash, _ = panel.judge.model.partition("/")
        usual = _USUAL_PROVIDERS if slash else sorted(registry.names())
        nearest = difflib.get_close_matches(first.lower(), usual, n=1, cutoff=0.8)
        if nearest and first not in usual:
            yield f"judge.judge: {first!r} looks misspelt. Did you mean {nearest[0]!r}?"
