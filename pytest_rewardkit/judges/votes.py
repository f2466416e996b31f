"""From the samples' answers to one score for each criterion."""

from collections.abc import Sequence

from pytest_rewardkit.errors import GraderError
from pytest_rewardkit.judges.evidence import NO_EVIDENCE
from pytest_rewardkit.judges.limits import NotAsked
from pytest_rewardkit.judges.models import GUARD, Panel, Verdicts
from pytest_rewardkit.judges.questions import Answer
from pytest_rewardkit.scoring.aggregate import exact
from pytest_rewardkit.scoring.score import Score

Vote = Answer | Exception
Ballot = dict[str, Vote]  # one sample of one question, by criterion name


def count(panel: Panel, ballots: Sequence[Sequence[Ballot]]) -> Verdicts:
    """`ballots` has the samples of each question."""
    verdicts, guards = Verdicts(scores={}), []
    for samples in ballots:
        for name in samples[0]:
            cast = [ballot[name] for ballot in samples]
            if name == GUARD and panel.judge.guard != "off":
                guards.append(_median(Score(name=GUARD), cast, upper=True))
            else:
                verdicts.scores[name] = _median(panel.planned(name), cast)
    if guards:
        _apply_guard(verdicts, guards, penalize=panel.judge.guard == "penalize")
    return verdicts


def _median(planned: Score, cast: Sequence[Vote], *, upper: bool = False) -> Score:
    def value(answer: Answer) -> float:
        return float(1 - exact(answer.value)) if planned.negate else answer.value

    for vote in cast:
        if isinstance(vote, NotAsked):
            return planned.failed(vote)
    answers = sorted((vote for vote in cast if isinstance(vote, Answer)), key=value)
    if not answers:
        errors = [vote for vote in cast if isinstance(vote, Exception)]
        return planned.failed(max(errors, key=lambda error: isinstance(error, GraderError)))
    median = answers[len(answers) // 2 if upper else (len(answers) - 1) // 2]
    several = {}
    if len(cast) > 1:
        distance = sum(abs(value(answer) - value(median)) for answer in answers) / len(answers)
        samples = [vote.raw if isinstance(vote, Answer) else None for vote in cast]
        several = {"samples": samples, "agreement": round(1 - distance, 4)}
    return planned.scored(
        value(median), median.raw, median.reasoning, confidence=median.confidence, **several
    )


def _apply_guard(verdicts: Verdicts, guards: list[Score], *, penalize: bool) -> None:
    flagged = [guard for guard in guards if guard.passed]
    # Files that are not there hold no plea, so the guard's silence about them counts for nothing.
    unanswered = [
        guard
        for guard in guards
        if guard.status != "scored" and not guard.reason.startswith(NO_EVIDENCE)
    ]
    shown = (flagged or unanswered or guards)[0]
    verdicts.details["guard"] = {"flagged": bool(flagged)} | {
        key: value
        for key, value in shown.to_dict().items()
        if key in ("reasoning", "error", "samples", "agreement")
    }
    verdicts.capped = penalize and bool(flagged or unanswered)
    for guard in unanswered:
        if guard.status == "grader-error":
            verdicts.error = f"the guard: {guard.error}"
