"""Find what a name in a labels file stands for."""

import unicodedata
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

from pytest_rewardkit.errors import ConfigError, suggest
from pytest_rewardkit.scoring.score import clip

T = TypeVar("T")
_MAX_HINT = 400


def folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


class Names(Generic[T]):
    """The exact spelling comes first, then any letter case. Each thing has one full name."""

    def __init__(self) -> None:
        self._exact: dict[str, dict[str, T]] = {}
        self._loose: dict[str, dict[str, T]] = {}

    def add(self, thing: T, full_name: str, others: Iterable[str] = ()) -> None:
        for name in (full_name, *others):
            self._exact.setdefault(name, {})[full_name] = thing
            self._loose.setdefault(folded(name), {})[full_name] = thing

    def find(self, name: str, where: str) -> T | None:
        found = self._exact.get(name) or self._loose.get(folded(name), {})
        if len(found) > 1:
            raise ConfigError(f"{where}: {name!r} is unclear; write {' or '.join(found)}")
        return next(iter(found.values()), None)

    def __iter__(self) -> Iterator[str]:
        return iter(self._exact)


def hint(name: str, valid: Iterable[str]) -> str:
    return clip(suggest(name, valid), _MAX_HINT)
