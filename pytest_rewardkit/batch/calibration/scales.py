"""The scale of what is labelled, and how people write a point of it."""

import math
import re
from dataclasses import dataclass

from pytest_rewardkit.batch.calibration.names import folded
from pytest_rewardkit.judges.models import Criterion
from pytest_rewardkit.judges.scales import Likert, Numeric, Rubric

# A spreadsheet saves a truth value in its own language.
_YES = ("yes", "y", "true", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar")
_NO = ("no", "n", "false", "falsch", "faux", "falso", "onwaar")
_ANSWERS = dict.fromkeys(_YES, 1.0) | dict.fromkeys(_NO, 0.0)
_OUTCOMES = {"pass": 1.0, "passed": 1.0, "fail": 0.0, "failed": 0.0}
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([., ])\d{3}(?:\1\d{3})*((?!\1)[.,]\d+)?")
_PLACES = 4  # of a score in the outputs


@dataclass(frozen=True)
class Scale:
    type: str  # a judge's, or "score" for a reward key or a check
    low: float = -math.inf
    high: float = math.inf
    levels: tuple[str, ...] = ()
    negate: bool = False

    @classmethod
    def of(cls, criterion: Criterion) -> "Scale":
        given, negate = criterion.output_format, criterion.negate
        if isinstance(given, Likert):
            return cls("likert", 1, given.points, negate=negate)
        if isinstance(given, Rubric):
            return cls("rubric", 0, len(given.levels) - 1, given.levels, negate)
        if isinstance(given, Numeric):
            return cls("numeric", given.min, given.max, negate=negate)
        return cls("binary", 0, 1, negate=negate)

    def __str__(self) -> str:
        unnumbered = self.type in ("binary", "score")
        return self.type if unnumbered else f"{self.type} {self.low:g} to {self.high:g}"

    @property
    def points(self) -> range | None:
        """None if the scale is continuous."""
        whole = self.type in ("binary", "likert", "rubric")
        return range(int(self.low), int(self.high) + 1) if whole else None

    def read(self, label: str, *, typed: bool = False) -> float:
        """ValueError if it is no point of this scale, or could be either of two."""
        text = folded(label).replace("\N{MINUS SIGN}", "-")
        if self.type in ("binary", "score"):
            if text in _OUTCOMES and self.negate:
                raise ValueError(f"{label!r} is unclear for a negated criterion; write yes or no")
            if (answer := (_ANSWERS | _OUTCOMES).get(text.rstrip("."))) is not None:
                return answer
        percent = text.endswith("%") and (self.type == "score" or str(self) == "numeric 0 to 1")
        digits = text[:-1].rstrip() if percent else text
        if (found := _GROUPED.fullmatch(digits)) and (found[1] == " " or found[2]):
            digits = digits.replace(found[1], "")
        if not _NUMBER.fullmatch(digits):
            levels = [folded(level.strip()) for level in self.levels]
            if levels.count(text) == 1:
                return float(levels.index(text))
            raise ValueError(f"{label!r} is not {self._expected}")
        number = float(digits.replace(",", ".")) / (100 if percent else 1)
        if not typed and self.type != "score" and _THOUSANDS.fullmatch(digits):
            grouped = float(re.sub("[.,]", "", digits))
            if self._holds(grouped):
                raise ValueError(f"{label!r} is unclear; write {grouped:g} or {number:.4f}")
        if not self._holds(number):
            raise ValueError(f"{label!r} is not {self._expected}")
        return round(number, _PLACES) if self.type == "score" else number

    def _holds(self, number: float) -> bool:
        within = math.isfinite(number) and self.low <= number <= self.high
        return within and (number.is_integer() or not self.points)

    @property
    def _expected(self) -> str:
        if self.type in ("binary", "score"):
            return "yes, no, 1 or 0" if self.points else "a number"
        return f"{'an integer' if self.points else 'a number'} from {self.low:g} to {self.high:g}"
