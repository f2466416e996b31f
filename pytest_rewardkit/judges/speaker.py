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

_ENDPOINT = re.compile(r"\w+_(API_BASE|BASE_URL|API_VERSION|RUNTIME_ENDPOINT)")
_DEFAULT_MODELS = ("ANTHROPIC_MODEL", "FX_MODEL", "TYPESAFE_DEFAULT_MODEL")


class Transient(Exception):
    """Worth another try, after a pause."""

    def __init__(self, cause: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(cause)
        self.retry_after = _retry_after(headers or {})


class Adjusted(Transient):
    """The request has been changed to what the provider takes. The next try needs no pause."""


class Unusable(Exception):
    """No call to this judge can work: a bad key, or an unknown model."""


class BatchTooLarge(Exception):
    pass


def _retry_after(headers: Mapping[str, str]) -> float:
    import email.utils
    import time

    named = {name.lower(): value for name, value in headers.items()}
    value = named.get("retry-after", "")
    with contextlib.suppress(ValueError):
        return float(named.get("retry-after-ms", "")) / 1000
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
        return self.panel.judge.model or [os.environ.get(name) for name in _DEFAULT_MODELS]

    def endpoint(self) -> dict[str, str]:
        """The variables that send its calls elsewhere, where a model's name may mean another."""
        provider = re.match(r"[a-z]+(?=\w*/)", self.panel.judge.model or "")
        own = {"jev": "TYPESAFE", "llm": provider[0].upper() if provider else ""}
        return {
            name: value
            for name, value in os.environ.items()
            if _ENDPOINT.fullmatch(name) and value and own.get(self.panel.kind, "") in name
        }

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
