"""The four kinds of answer that a judge gives."""

import math
from typing import Any, Protocol

import msgspec
from msgspec.structs import force_setattr

from pytest_rewardkit.errors import ConfigError
from pytest_rewardkit.scoring.aggregate import exact
from pytest_rewardkit.scoring.tables import require_finite

Raw = str | int | float | bool


class OutputFormat(Protocol):
    def normalize(self, raw: Raw) -> float:
        """The value from 0 to 1. ValueError if `raw` is not on the scale."""

    def prompt_fragment(self) -> str: ...

    def json_schema(self) -> dict[str, Any]: ...


def _on_scale(raw: Raw, low: float, high: float, *, whole: bool) -> float:
    number = math.nan if isinstance(raw, bool) or not isinstance(raw, Raw) else float(raw)
    if not low <= number <= high or (whole and not number.is_integer()):
        kind = "an integer" if whole else "a number"
        raise ValueError(f"{raw!r} is not {kind} from {low:g} to {high:g}")
    return float((exact(number) - exact(low)) / (exact(high) - exact(low)))


class Binary(msgspec.Struct, kw_only=True, frozen=True):
    def normalize(self, raw: Raw) -> float:
        word = str(raw).strip().rstrip(".!").lower()
        if word in ("yes", "true", "1", "1.0"):
            return 1.0
        if word in ("no", "false", "0", "0.0"):
            return 0.0
        raise ValueError(f'{raw!r} is neither "yes" nor "no"')

    def prompt_fragment(self) -> str:
        return '"yes" if that holds, else "no"'

    def json_schema(self) -> dict[str, Any]:
        return {"type": "string", "enum": ["yes", "no"]}


class Likert(msgspec.Struct, kw_only=True, frozen=True):
    points: int = 5

    def __post_init__(self) -> None:
        if self.points < 2:
            raise ConfigError(f"points must be at least 2, not {self.points}")

    def normalize(self, raw: Raw) -> float:
        return _on_scale(raw, 1, self.points, whole=True)

    def prompt_fragment(self) -> str:
        return f"an integer from 1 (not at all) to {self.points} (fully)"

    def json_schema(self) -> dict[str, Any]:
        return {"type": "integer", "minimum": 1, "maximum": self.points}


class Numeric(msgspec.Struct, kw_only=True, frozen=True):
    min: float = 0.0
    max: float = 1.0

    def __post_init__(self) -> None:
        require_finite(min=self.min, max=self.max)
        if self.max <= self.min:
            raise ConfigError(f"max ({self.max:g}) must be above min ({self.min:g})")

    def normalize(self, raw: Raw) -> float:
        return _on_scale(raw, self.min, self.max, whole=False)

    def prompt_fragment(self) -> str:
        return f"a number from {self.min:.15g} to {self.max:.15g}"

    def json_schema(self) -> dict[str, Any]:
        return {"type": "number", "minimum": self.min, "maximum": self.max}


class Rubric(msgspec.Struct, kw_only=True, frozen=True):
    levels: tuple[str, ...]

    def __post_init__(self) -> None:
        force_setattr(self, "levels", tuple(self.levels))
        if not 2 <= len(self.levels) <= 10:
            raise ConfigError(f"levels must have 2 to 10 entries, not {len(self.levels)}")

    def normalize(self, raw: Raw) -> float:
        return _on_scale(raw, 0, len(self.levels) - 1, whole=True)

    def prompt_fragment(self) -> str:
        levels = "".join(f"\n    {number}: {level}" for number, level in enumerate(self.levels))
        return f"the integer of the level that fits best:{levels}"

    def json_schema(self) -> dict[str, Any]:
        return {"type": "integer", "minimum": 0, "maximum": len(self.levels) - 1}
