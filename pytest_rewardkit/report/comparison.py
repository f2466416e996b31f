"""Compare the rewards of several trees."""

from collections.abc import Mapping

import msgspec

Results = Mapping[str, Mapping[str, float]]


class ComparisonResult(msgspec.Struct, kw_only=True):
    labels: list[str]
    per_reward: dict[str, dict[str, float]] = {}


def compare(results: Results) -> ComparisonResult:
    """For each key that at least two trees have, its value in each."""
    keys = sorted({key for rewards in results.values() for key in rewards})
    values = {
        key: {label: found[key] for label, found in results.items() if key in found} for key in keys
    }
    shared = {key: by_label for key, by_label in values.items() if len(by_label) > 1}
    return ComparisonResult(labels=list(results), per_reward=shared)


def format_comparison(results: Results) -> str:
    """A table of `compare`, with the spread of each key. Empty if no key is shared."""
    compared = compare(results)
    if not compared.per_reward:
        return ""
    rows = [["key", *compared.labels, "spread"]]
    for key, values in compared.per_reward.items():
        cells = [f"{values[label]:.4f}" if label in values else "-" for label in compared.labels]
        rows.append([key, *cells, f"{max(values.values()) - min(values.values()):.4f}"])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )
