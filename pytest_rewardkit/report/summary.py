"""The score tree, for a terminal."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from pytest_rewardkit.report.outcome import Outcome
from pytest_rewardkit.scoring.aggregate import rounded
from pytest_rewardkit.scoring.fold import Graded
from pytest_rewardkit.scoring.plan import REWARD
from pytest_rewardkit.scoring.score import Score

_SHORTFALLS_SHOWN, _REASON_LINES, _LINE_WIDTH = 20, 8, 240
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class Line(NamedTuple):
    text: str
    colour: str = ""


def summary(outcome: Outcome) -> list[Line]:
    shown: set[int] = set()
    # Inputs first, so that a named reward can refer back to them.
    keys = sorted(outcome.keys.items(), key=lambda item: not item[1].node.is_input)
    lines = [line for key, graded in keys for line in _tree(key, graded, None, "", shown, False)]
    if lines and outcome.rewards is None:
        lines.insert(0, Line("What was graded, with the grader's failures as missing:", "red"))
    lines += [Line(f"note: {note}") for note in _notes(outcome)]
    lines += [Line(f"warning: {warning}", "yellow") for warning in outcome.warnings]
    lines += [Line(f"grader error: {error}", "red") for error in outcome.errors]
    if outcome.rewards is None:
        lines.append(
            Line("No reward: the grader failed, so this says nothing about the submission.", "red")
        )
    # A submission's output must not drive the terminal.
    return [Line(_CONTROL.sub("?", line.text), line.colour) for line in lines]


def _notes(outcome: Outcome) -> Iterator[str]:
    if outcome.plain and outcome.keys:
        yield "only plain tests, and no scoring is asked for, so the rule is all-pass"
    if outcome.keys and (outcome.selected < outcome.collected or outcome.files_left_out):
        files = (
            f", and {outcome.files_left_out} other files were not read"
            if outcome.files_left_out
            else ""
        )
        yield f"{outcome.selected} of {outcome.collected} criteria were selected{files}"
    if outcome.rewards and REWARD not in outcome.rewards:
        yield (
            f'there is no "{REWARD}" key; to declare one, '
            f'put [[reward]] and name = "{REWARD}" in reward.toml'
        )


def _tree(
    name: str, graded: Graded, weight: float | None, indent: str, shown: set[int], penalty: bool
) -> Iterator[Line]:
    node = graded.node
    value = rounded(graded.bounds[penalty]) if graded.bounds else None
    facts = [
        f"threshold {node.threshold:g}" if node.aggregation == "threshold" else node.aggregation
    ]
    if weight is not None:
        facts.insert(0, f"weight {weight:g}")
    if graded.scores:
        facts.append(
            f"{sum(score.passed for score in graded.scores)} of {len(graded.scores)} passed"
        )
    if graded.closed_gates:
        facts.append(f"not scored: requires {', '.join(graded.closed_gates)} to reach 1")
    number = "-" if value is None or graded.closed_gates else f"{value:.4f}"
    colour = "" if number == "-" else "green" if (value or 0) >= 1 else "yellow" if value else "red"
    yield Line(f"{indent + name:<34} {number:>7}  {', '.join(facts)}", colour)
    if id(graded) in shown or graded.closed_gates:
        return
    shown.add(id(graded))
    indent += "  "
    for inner, share in graded.inputs:
        yield from _tree(inner.node.name, inner, share, indent, shown, penalty != (share < 0))
    if graded.capped:
        yield Line(f"{indent}capped at 0 by its guard", "red")
    costly = [score for score in graded.scores if _costs(score, penalty)]
    for score in costly[:_SHORTFALLS_SHOWN]:
        yield from _shortfall(score, indent)
    if len(costly) > _SHORTFALLS_SHOWN:
        yield Line(f"{indent}... and {len(costly) - _SHORTFALLS_SHOWN} more")


def _costs(score: Score, penalty: bool) -> bool:
    if score.status != "scored":
        return score.status != "ignored"
    return score.value > 0 if penalty != (score.weight < 0) else score.value < 1


def _shortfall(score: Score, indent: str) -> Iterator[Line]:
    state = f"{score.value:.4g}" if score.status == "scored" else score.status
    name = " ".join(score.name.split())
    yield Line(
        f"{indent}- {name}: {state} (weight {score.weight:g})", "yellow" if score.value else "red"
    )
    if score.status != "grader-error":  # those follow in full
        reason = score.reason or (score.description if score.description != score.name else "")
        lines = [line for line in reason.splitlines() if line.strip()]
        if len(lines) > _REASON_LINES:  # a traceback's cause comes last
            lines[_REASON_LINES - 3 : -2] = ["..."]
        for line in lines:
            yield Line(f"{indent}    {line[:_LINE_WIDTH]}")
