"""What the three kinds of judge have in common, as the hearing sees them."""

import contextlib
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pytest_rewardkit.judges.evidence import Evidence
from pytest_rewardkit.judges.exhibits import Converter
from pytest_rewardkit.judges.limits import Limits
from pytest_rewardkit.judges.models import Panel
from pytest_rewardkit.judges.questions import Answer, Question
from pytest_rewardkit.judges.usage import Usage
from pytest_rewardkit.settings import Settings

_ENDPOINT = re.compile(r"\w+_(API_BASE|BASE_URL|API_VERSION|DEFAULT_MODEL)|(ANTHROPIC|FX)_MODEL")


class Transient(Exception):
    """Worth another try, after a pause."""

    def __init__(self, cause: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(cause)
        self.retry_after = _retry_after(headers or {})


class Overflow(Transient):
    """The prompt was too long, and has been cut. The next try needs no pause."""


class Unusable(Exception):
    """No call to this judge can work: a bad key, or an unknown model."""


class BatchTooLarge(Exception):
    pass


def _retry_after(headers: Mapping[str, str]) -> float:
    import email.utils
    import time

    value = {name.lower(): value for name, value in headers.items()}.get("retry-after", "")
    with contextlib.suppress(ValueError):
        return float(value)
    with contextlib.suppress(ValueError):
        return email.utils.parsedate_to_datetime(value).timestamp() - time.time()
    return 0


@dataclass
class Court:
    """What all the judges of one process share."""

    settings: Settings
    limits: Limits
    secrets: list[str]
    converter: Converter = field(default_factory=Converter)


class Speaker(ABC):
    """Puts one panel's questions to its judge."""

    version: str | None = None  # of an agent's CLI
    isolation: str | None = None

    def __init__(
        self, panel: Panel, evidence: Mapping[tuple[str, ...], Evidence], court: Court
    ) -> None:
        self.panel, self.evidence, self.court = panel, evidence, court
        self.usage: list[Usage] = []
        self.warnings: list[str] = []
        self.logs: list[str] = []

    def identity(self, question: Question) -> object:
        """What can change a verdict, beside the words of the question. It must be cheap."""
        provider = (self.panel.judge.model or "").partition("/")[0].upper()
        endpoints = {name: value for name, value in os.environ.items() if _ENDPOINT.fullmatch(name)}
        own = {name: value for name, value in endpoints.items() if name.startswith(provider)}
        return own if "/" in (self.panel.judge.model or "") else endpoints

    @abstractmethod
    async def prepare(self, question: Question) -> None:
        """Import, convert and install. This is outside the judge's time limit."""

    @abstractmethod
    def turn(self, question: Question) -> contextlib.AbstractAsyncContextManager[None]:
        """Wait until a call may go out."""

    @abstractmethod
    async def ask(self, question: Question, correction: str) -> str:
        """Make one call, and give the reply's text."""

    def seen(self, question: Question) -> list[dict[str, Any]]:
        """What the judge was shown. Equal evidence gives the same list, not a copy."""
        return []

    def read(self, question: Question, reply: str) -> dict[str, Answer]:
        return question.read(reply)
