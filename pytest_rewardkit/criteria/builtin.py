"""What the built-ins share. Each is a function that validates its arguments and adds a check."""

import os
import re
import reprlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, TypeVar

from pytest_rewardkit.criteria.registry import Check, CheckOptions, checked_weight, register
from pytest_rewardkit.errors import ConfigError, GraderError, SubmissionError, describe, suggest
from pytest_rewardkit.sandbox import places
from pytest_rewardkit.sandbox.places import NotThere, StrPath, within
from pytest_rewardkit.scoring.score import Score

T = TypeVar("T")
Result = bool | dict[str, Any]

MAX_DOCUMENT_BYTES = 256 << 20

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 300
_short.maxlist = _short.maxdict = 20
show = _short.repr


def add(
    kind: str, first: object, description: str, run: Callable[[], Result], options: CheckOptions
) -> Check:
    for unknown in options.keys() - CheckOptions.__annotations__.keys():
        hint = suggest(unknown, CheckOptions.__annotations__)
        raise ConfigError(f"{kind}(): unknown argument {unknown!r}. {hint}")
    require(kind, (str, os.PathLike, int, float), **{"its first argument": first})

    def check(_workspace: Path) -> Result:
        try:
            return run()
        except NotThere as error:
            return fails(str(error))

    argument, name = str(first)[:50], options.get("name")
    planned = Score(
        name=name or f"{kind}:{argument}",
        weight=checked_weight(options.get("weight", 1.0), f"{kind}()"),
        description=description,
    )
    label = name or f"{kind}[{argument}]"
    return register(Check(check, planned, label, options.get("isolated", False)))


def fails(reason: str, score: float | bool = False) -> Result:
    return {"score": score, "reasoning": reason}


def expect(what: str, found: object, expected: object, equal: bool) -> Result:
    return equal or fails(f"{what} is {is_not(found, expected)}")


def is_not(found: object, expected: object) -> str:
    import unicodedata

    one, other = show(found), show(expected)
    if one != other and unicodedata.normalize("NFC", one) == unicodedata.normalize("NFC", other):
        return f"{found!a}, not {expected!a}: the same accents in another Unicode form"
    return f"{one}, not {other}"


def require(kind: str, types: type | tuple[type, ...], **arguments: object) -> None:
    for name, value in arguments.items():
        if not isinstance(value, types):
            raise ConfigError(f"{kind}(): {name} cannot be {show(value)}")


def compiled(kind: str, pattern: str | re.Pattern[str]) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, TypeError) as error:
        raise ConfigError(f"{kind}(): pattern {pattern!r} is not a valid regex: {error}") from None


def locate(path: StrPath) -> Path:
    here = places.current()
    located = here.locate(path)
    if here.in_tree(located):
        if str(located.relative_to(here.tree)) not in here.stamps and not located.exists():
            raise GraderError(f"{located} is not in the tests tree")
    elif within(located, here.workspace):
        here.require_workspace()
    return located


class Parsed(Generic[T]):
    """Keeps the last few documents parsed. They are known by their bytes, so none goes stale."""

    _KEPT = 4

    def __init__(self, what: str, parse: Callable[[bytes], T]) -> None:
        self._what, self._parse = what, parse
        self._kept: list[tuple[bytes, T | str]] = []

    def __call__(self, path: StrPath) -> T:
        content = places.current().read(locate(path), MAX_DOCUMENT_BYTES)
        found = next((entry for entry in self._kept if entry[0] == content), None)
        if found is None:
            try:
                found = content, self._parse(content)
            except Exception as error:  # parsers raise all sorts on a corrupt file
                found = content, describe(error)
            self._kept = [found, *self._kept[: self._KEPT - 1]]
        if isinstance(found[1], str):
            raise SubmissionError(f"{path} cannot be read as {self._what}: {found[1]}")
        return found[1]
