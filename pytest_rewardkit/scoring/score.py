"""One criterion's result."""

import math
import numbers
import reprlib
from collections.abc import Mapping
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from pytest_rewardkit.errors import GraderError, SubmissionError, describe

Status = Literal["scored", "errored", "skipped", "ignored", "not-scored", "grader-error"]

MAX_TEXT = 20_000
_ROUNDING_NOISE = 1e-9
_RESULT_KEYS = {"score", "reasoning", "confidence", "model"}
_ALWAYS_SHOWN = ("name", "value", "raw", "weight", "description", "status")


class Score(msgspec.Struct, kw_only=True, frozen=True):
    """What one criterion earned. `value` counts only if `status` is "scored"."""

    name: str
    value: float = 0.0
    raw: Any = None
    weight: float = 1.0
    description: str = ""
    status: Status = "scored"
    id: str | None = None
    reasoning: str = ""
    error: str | None = None
    negate: bool = False
    optional: bool = False
    confidence: float | None = None
    model: str | None = None
    samples: list[Any] = []
    agreement: float | None = None
    nodeid: str | None = None
    duration: float | None = None
    isolation: str | None = None

    @property
    def passed(self) -> bool:
        return self.status == "scored" and self.value >= 1

    @property
    def reason(self) -> str:
        return self.error or self.reasoning

    def missing(self, cause: str, status: Status = "errored") -> "Score":
        return replace(self, value=0.0, raw=None, status=status, error=clip(cause), reasoning="")

    def failed(self, error: BaseException) -> "Score":
        status: Status = "grader-error" if isinstance(error, GraderError) else "errored"
        return self.missing(describe(error), status)

    def scored(self, value: float, raw: Any, reasoning: str = "", **extra: Any) -> "Score":
        return replace(
            self,
            value=value,
            raw=raw,
            reasoning=clip(reasoning),
            status="scored",
            error=None,
            **extra,
        )

    def returned(self, result: object, *, unbounded: bool = False) -> "Score":
        """This criterion, scored by what its check returned."""
        fields = result if isinstance(result, Mapping) else {"score": result}
        if "score" not in fields or not _RESULT_KEYS.issuperset(fields):
            raise SubmissionError(
                f"returned the keys {list(fields)}; a result has 'score', "
                "and may have 'reasoning', 'confidence' and 'model'"
            )
        raw = _plain_number(fields["score"])
        value = float(raw)
        if not (unbounded or self.weight == 0):
            if not -_ROUNDING_NOISE <= value <= 1 + _ROUNDING_NOISE:
                raise GraderError(
                    f"returned {raw}, outside [0, 1]. Other numbers need weight=0, "
                    "or a file scored by weighted-sum"
                )
            value = min(1.0, max(0.0, value))
        confidence, model = fields.get("confidence"), fields.get("model")
        return self.scored(
            value,
            raw,
            str(fields.get("reasoning") or ""),
            confidence=None if confidence is None else float(_plain_number(confidence)),
            model=None if model is None else str(model),
        )

    def to_dict(self) -> dict[str, Any]:
        shown = {}
        for field in self.__struct_fields__:
            value = getattr(self, field)
            if field in _ALWAYS_SHOWN or not (value is None or value is False or value in ("", [])):
                shown[field] = value
        shown["value"] = round(self.value, 4)
        return shown


def _plain_number(value: Any) -> bool | int | float:
    if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0:
        # Through its text, so that float32(0.7) is the 0.7 that it prints as.
        value = float(str(value)) if value.dtype.kind == "f" else value.item()
    if isinstance(value, bool):
        return value
    if isinstance(value, numbers.Number) and not isinstance(value, complex):
        number = float(value)  # type: ignore[arg-type]
        if math.isfinite(number):
            return int(value) if isinstance(value, int) else number
    raise SubmissionError(f"returned {reprlib.repr(value)}, which is no score")


def clip(text: str, limit: int = MAX_TEXT) -> str:
    """`text`, or its two ends around a note of how much is left out."""
    if len(text) <= limit:
        return text
    head, tail = limit - limit // 3, limit // 3
    return f"{text[:head]}[… {len(text) - limit:,} characters cut …]{text[len(text) - tail :]}"
