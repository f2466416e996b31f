"""The outcome of one run: a pure function of the plan and the scores that exist."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pytest_rewardkit.scoring.aggregate import PASS_MODES, rounded
from pytest_rewardkit.scoring.fold import Fold, Graded
from pytest_rewardkit.scoring.plan import REWARD, Plan
from pytest_rewardkit.scoring.score import Score
from pytest_rewardkit.settings import Settings

if TYPE_CHECKING:
    from pytest_rewardkit.judges.models import Verdicts

GRADER_ERROR_EXIT_CODE = 2


@dataclass
class Outcome:
    rewards: dict[str, float] | None = None  # None: a grader error withholds them
    keys: dict[str, Graded] = field(default_factory=dict)
    components: dict[str, Graded] = field(default_factory=dict)  # by file
    judges: dict[str, dict[str, Any]] = field(default_factory=dict)  # their details, by file
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    plain: bool = False
    collected: int = 0  # criteria, before -k and -m
    files_left_out: int = 0  # by the paths that were given

    def scores(self) -> Iterator[tuple[str, Score]]:
        return (
            (file, score) for file, graded in self.components.items() for score in graded.scores
        )

    @property
    def selected(self) -> int:
        return sum(len(graded.scores) for graded in self.components.values())

    @property
    def exit_code(self) -> int:
        if self.rewards is None:
            return GRADER_ERROR_EXIT_CODE
        return int(
            any(not score.passed and score.status != "ignored" for _, score in self.scores())
        )


def conclude(
    plan: Plan, scores: Mapping[str, Score], verdicts: Mapping[str, "Verdicts"], settings: Settings
) -> Outcome:
    fold = Fold(scores, {file for file, heard in verdicts.items() if heard.capped})
    outcome = Outcome(
        keys={key: fold.grade(node) for key, node in plan.keys.items() if node.selected},
        components={file: fold.grade(node) for file, node in plan.leaves.items() if node.selected},
        judges={file: heard.details for file, heard in verdicts.items()},
        plain=plan.plain,
    )
    causes: dict[tuple[str, str], list[str]] = {}
    for file, score in outcome.scores():
        if score.status == "grader-error":
            causes.setdefault((file, score.reason), []).append(score.name)
    for (file, cause), names in causes.items():
        more = f" and {len(names) - 1} more" if len(names) > 1 else ""
        outcome.errors.append(f"{file}: {names[0]}{more}: {cause}")
    if not outcome.errors:
        outcome.errors += [
            f"{file}: {heard.error}" for file, heard in verdicts.items() if heard.error
        ]
    outcome.warnings += _warnings(outcome)

    rewards = {
        key: rounded(graded.bounds.low)
        for key, graded in outcome.keys.items()
        if graded.bounds and not (graded.closed_gates and graded.node.is_input and key != REWARD)
    }
    if not rewards:
        outcome.errors.append("there are no criteria to score")
    elif not any(graded.carries_weight for graded in outcome.keys.values()) and (
        settings.out or all(node.selected for node in plan.leaves.values())
    ):
        outcome.errors.append("no criterion has any weight")
    elif not outcome.errors or settings.on_error == "zero":
        outcome.rewards = rewards
    return outcome


def _warnings(outcome: Outcome) -> Iterator[str]:
    for file, graded in outcome.components.items():
        if (
            graded.bounds
            and not graded.carries_weight
            and graded.node.aggregation not in PASS_MODES
        ):
            yield f"{file}: all its weights are 0, so it scores 0"
        if graded.node.aggregation != "required-pass" and any(
            score.optional for score in graded.scores
        ):
            yield f'{file}: optional has no effect without aggregation = "required-pass"'
    for file, details in outcome.judges.items():
        yield from (f"{file}: {warning}" for warning in details.get("warnings", ()))
