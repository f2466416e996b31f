"""The interface of an agent judge's backend."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from pytest_rewardkit.judges.models import AgentJudge


@dataclass
class AgentAttempt:
    """One run. `output` is the verdict's JSON; an `error` or a time-out is the grader's failure."""

    output: str = ""
    usage: dict[str, Any] = field(default_factory=dict)
    logs: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    timed_out: bool = False
    error: Exception | None = None


class AgentBackend(ABC):
    """Made, entered and run once for each attempt, in a process of its own inside the view."""

    name: ClassVar[str]
    reasoning_efforts: ClassVar[frozenset[str]] = frozenset()

    def __init__(self, judge: AgentJudge, cwd: str | None) -> None:
        self.judge, self.cwd = judge, cwd

    @classmethod  # noqa: B027
    def validate(cls, judge: AgentJudge) -> None:
        """Raise ValueError for a setting that this backend cannot honour."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        return None

    @abstractmethod
    async def run(self, prompt: str, schema: dict[str, Any], label: str) -> AgentAttempt: ...
