"""A panel with its evidence, ready to be heard in any process."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from pytest_rewardkit.errors import GraderError, SubmissionError
from pytest_rewardkit.judges.evidence import Evidence, gather
from pytest_rewardkit.judges.models import AgentJudge, Panel, Verdicts

if TYPE_CHECKING:
    from pytest_rewardkit.judges.speaker import Court


@dataclass
class Docket:
    panel: Panel
    evidence: dict[tuple[str, ...], Evidence] = field(default_factory=dict)
    obstacle: Exception | None = None

    @classmethod
    def of(cls, panel: Panel, text: str | None = None) -> "Docket":
        """Reads the evidence now. An agent reads for itself, later."""
        try:
            return cls(panel, {} if isinstance(panel.judge, AgentJudge) else gather(panel, text))
        except (GraderError, SubmissionError) as error:
            return cls(panel, obstacle=error)
        except RecursionError:
            return cls(panel, obstacle=SubmissionError("the submission is nested too deeply"))

    async def heard(self, court: "Court") -> Verdicts:
        from pytest_rewardkit.judges.hearing import hear

        if self.obstacle:
            return without_verdict(self.panel, self.obstacle)
        try:
            return await hear(self.panel, self.evidence, court)
        except Exception as error:
            return without_verdict(self.panel, GraderError(f"the judge failed: {error!r}"))


def without_verdict(panel: Panel, cause: Exception) -> Verdicts:
    scores = {name: panel.planned(name).failed(cause) for name in panel.criteria}
    return Verdicts(scores=scores, capped=panel.judge.guard == "penalize")
