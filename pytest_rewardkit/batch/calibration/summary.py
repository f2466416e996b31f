"""A calibration, for the terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

from pytest_rewardkit.report import stored
from pytest_rewardkit.report.wording import FIGURE_NAMES, headline, others, printable

_MAX_ERRORS = 20

Figures = Mapping[str, Any]


def summary(document: Figures) -> str:
    return "\n".join(map(printable, _lines(document)))


def _lines(document: Figures) -> Iterator[str]:
    counts = {
        "labels": document["labels"],
        "submissions": document["submissions"],
        "judge calls": document["calls"],
    }
    unusual = {
        "verdicts reused": document["cached_calls"],
        "rows without a label": document["rows_without_label"],
        "submissions without a label": document["submissions_without_label"],
    }
    counts |= {name: count for name, count in unusual.items() if count}
    yield ", ".join(f"{name}: {count}" for name, count in counts.items())
    for file, judge in document["judges"].items():
        facts = (judge.get("agent"), judge["model"], judge["mode"], judge["effort"])
        yield f"{file}: {', '.join(filter(None, facts))}"
    for name, figures in document["criteria"].items():
        yield from _section(f"{name} ({figures['scale']})", figures)
    for scale, figures in document["overall"].items():
        if figures["criteria"] > 1:
            yield from _section(f"{figures['criteria']} criteria together ({scale})", figures)
    if errors := document["grader_errors"]:
        yield from ("", f"Grader errors: {len(errors)}. The same command tries these again.")
        yield from (f"  {error[:300]}" for error in errors[:_MAX_ERRORS])
    if acceptance := document.get("acceptance"):
        yield from _acceptance(acceptance)


def _section(title: str, figures: Figures) -> Iterator[str]:
    yield from ("", title, f"  {_estimate(figures)}", f"  {_beside(figures)}")
    for column in ("group", "split", "rater"):
        for name, part in figures.get(f"{column}s", {}).items():
            yield f"  {column} {name or '(unnamed)'}: {_estimate(part)}"
    for key, label in (("among_raters", "among raters"), ("repeats", "with itself")):
        if part := figures.get(key):
            yield f"  {label}: {_estimate(part)}, {part['differing']} differ"
    for kind, moved in figures.get("perturbations", {}).items():
        yield f"  {kind}: " + (
            f"{moved['raised']} of {moved['n']} raised, {moved['lowered']} lowered, "
            f"mean shift {moved['mean_shift']:+.3f}"
            if moved["n"]
            else "not measured"
        )


def _beside(figures: Figures) -> str:
    shown = (name for name in others(figures) if not name.endswith("_rate"))
    return ", ".join(f"{FIGURE_NAMES[name]} {stored.number(figures[name], 3)}" for name in shown)


def _estimate(figures: Figures) -> str:
    name = headline(figures)
    low, high = (figures["intervals"][name][end] for end in ("low", "high"))
    interval = "" if low == high else f" [{stored.number(low, 2)}, {stored.number(high, 2)}]"
    return f"{FIGURE_NAMES[name]} {stored.number(figures[name], 3)}{interval}, n {figures['n']}"


def _acceptance(acceptance: Figures) -> Iterator[str]:
    thresholds = acceptance["thresholds"]
    missed = [line for line in thresholds if not line["met"]]
    verdict = "Accepted" if acceptance["accepted"] else "Not accepted"
    yield from (
        "",
        f"{verdict}: {len(thresholds) - len(missed)} of {len(thresholds)} thresholds met",
    )
    for line in missed:
        needed = f"at least {line['min']}" if "min" in line else f"at most {line['max']}"
        yield f"  {line['figure']} is {stored.number(line['value'])}, and must be {needed}"
