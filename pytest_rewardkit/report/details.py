"""`reward-details.json`, in the shape that Harbor's viewer shows."""

from typing import Any

from pytest_rewardkit.report.outcome import Outcome
from pytest_rewardkit.scoring.aggregate import rounded
from pytest_rewardkit.scoring.fold import Graded
from pytest_rewardkit.scoring.plan import REWARD
from pytest_rewardkit.scoring.score import Score

Detail = dict[str, Any]
_MISSING = ("errored", "skipped", "not-scored", "grader-error")


def details(outcome: Outcome) -> dict[str, Detail]:
    shown = {key: detail(graded, outcome) for key, graded in outcome.keys.items()}
    if shown or not outcome.errors:
        return shown
    causes = [
        Score(name="grader").missing(error, "grader-error").to_dict() for error in outcome.errors
    ]
    return {
        REWARD: {"kind": "programmatic", "score": 0.0, "status": "grader-error", "criteria": causes}
    }


def detail(graded: Graded, outcome: Outcome, *, penalty: bool = False) -> Detail:
    """Under a negative weight (`penalty`) a missing score counts at its highest, and shows so."""
    node = graded.node
    if (
        len(graded.inputs) == 1
        and (outcome.plain or node.aggregation == "weighted-mean")
        and graded.inputs[0][1]
    ) and (only := graded.inputs[0][0]).node.component:
        return detail(only, outcome, penalty=penalty)
    shown: Detail = {
        "kind": node.component.kind if node.component else "group",
        "score": rounded(graded.bounds[penalty]) if graded.bounds else 0.0,
        "aggregation": node.aggregation,
    }
    if node.aggregation == "threshold":
        shown["threshold"] = node.threshold
    if graded.closed_gates or not graded.bounds:
        shown["status"] = "not-scored" if graded.closed_gates else "ignored"
    if not node.component:
        shown["components"] = [
            {
                "name": inner.node.name,
                "weight": weight,
                "detail": detail(inner, outcome, penalty=penalty != (weight < 0)),
            }
            for inner, weight in graded.inputs
        ]
        return shown
    file = node.component.file
    shown |= {"file": file, "criteria": [_criterion(score, penalty) for score in graded.scores]}
    shown |= {key: value for key, value in outcome.judges.get(file, {}).items() if value}
    prefix = f"{file}: "
    if warnings := [
        text.removeprefix(prefix) for text in outcome.warnings if text.startswith(prefix)
    ]:
        shown["warnings"] = warnings
    return shown


def _criterion(score: Score, penalty: bool) -> Detail:
    shown = score.to_dict()
    if score.status in _MISSING and penalty != (score.weight < 0):
        shown["value"] = 1.0
    return shown
