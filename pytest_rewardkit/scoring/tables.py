"""Turn a TOML table into a typed struct, or say which key is wrong and why."""

import math
import re
from typing import Any, TypeVar

import msgspec

from pytest_rewardkit.errors import ConfigError, suggest

T = TypeVar("T")
_LOCATION = re.compile(r"(.*) - at `\$\.?(.*)`$", re.DOTALL)
_STEP = re.compile(r"\[(\d+|\.\.\.)\]|([\w-]+)")


class Table(msgspec.Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    """A table in which an unknown key is a slip."""


def convert(table: dict[str, Any], model: type[T], file: str) -> T:
    try:
        return msgspec.convert(table, model, strict=False)
    except msgspec.ValidationError as error:
        located = _LOCATION.match(str(error))
        cause, key = located.groups() if located else (str(error), "")
        if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", cause):
            cause = f"unknown key {unknown[1]!r}. {suggest(unknown[1], _choices(model, key))}"
        elif invalid := re.fullmatch(r"Invalid enum value '(.*)'", cause):
            cause = f"unknown value {invalid[1]!r}. {suggest(invalid[1], _choices(model, key))}"
        raise ConfigError(": ".join(filter(None, (file, key, cause)))) from None


def _choices(model: type, location: str) -> list[str]:
    """The keys, or the values, that are valid at one of msgspec's locations."""
    from msgspec import inspect

    found: Any = inspect.type_info(model)
    for _, key in _STEP.findall(location):
        if key:
            found = next(field.type for field in found.fields if field.encode_name == key)
        else:
            found = getattr(found, "item_type", None) or found.value_type
        if isinstance(found, inspect.UnionType):
            found = found.types[0]
    if isinstance(found, inspect.LiteralType):
        return [str(value) for value in found.values]
    return [field.encode_name for field in found.fields]


def require_finite(**numbers: float | None) -> None:
    for key, number in numbers.items():
        if number is not None and not math.isfinite(number):
            raise ValueError(f"{key} must be a finite number, not {number}")
