"""Tokens and cost."""

from collections.abc import Iterable, Mapping
from typing import Any

Usage = dict[str, Any]

_SUMMED = (
    "input_tokens",
    "cache_creation_input_tokens",
    "cache_read_input_tokens",
    "output_tokens",
    "reasoning_output_tokens",
    "total_tokens",
)


def of_call(model: str, cost: float | None, *, estimated: bool, **tokens: int | None) -> Usage:
    """`input_tokens` includes those read from and written to the provider's cache."""
    counts: Usage = {"input_tokens": 0, "output_tokens": 0}
    counts |= {name: count for name, count in tokens.items() if count}
    counts["total_tokens"] = counts["input_tokens"] + counts["output_tokens"]
    if cost is not None:
        counts["cost_usd"] = cost
    source = {"cost_source": "litellm_estimate"} if estimated and cost is not None else {}
    return {**counts, **source, "models": {model: counts}}


def total(usages: Iterable[Mapping[str, Any]]) -> Usage:
    """The sum. It has a cost only if every part has one."""
    parts = [usage for usage in usages if usage]
    summed: Usage = {
        name: sum(part.get(name, 0) for part in parts)
        for name in _SUMMED
        if any(name in part for part in parts)
    }
    if parts and all("cost_usd" in part for part in parts):
        summed["cost_usd"] = round(sum(part["cost_usd"] for part in parts), 10)
        if any("cost_source" in part for part in parts):
            summed["cost_source"] = "litellm_estimate"
    if models := sorted({model for part in parts for model in part.get("models", ())}):
        summed["models"] = {
            model: total(part.get("models", {}).get(model, {}) for part in parts)
            for model in models
        }
    return summed
