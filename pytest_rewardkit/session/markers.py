"""A plain test as a criterion."""

from collections.abc import Iterator

import pytest

from pytest_rewardkit.criteria.registry import checked_weight
from pytest_rewardkit.errors import ConfigError, suggest
from pytest_rewardkit.scoring.score import Score
from pytest_rewardkit.session.state import Entry

_KEYS = ("weight", "name", "optional", "isolated")


def entry_for(item: pytest.Item, file: str) -> Entry:
    """Called as the item is collected: a mark that a conftest adds later has a condition."""
    given: dict[str, object] = {}
    for mark in reversed(list(item.iter_markers("reward"))):
        for unknown in mark.kwargs.keys() - set(_KEYS):
            raise ConfigError(
                f"{item.nodeid}: mark.reward: unknown key {unknown!r}. {suggest(unknown, _KEYS)}"
            )
        if mark.args:
            raise ConfigError(
                f"{item.nodeid}: mark.reward takes keywords, such as weight={mark.args[0]!r}"
            )
        given |= mark.kwargs
    name = item.nodeid.partition("::")[2] or item.name
    if given.get("name"):
        name = f"{given['name']}{''.join(item.name.partition('[')[1:])}"
    function = getattr(item, "obj", None)
    planned = Score(
        name=name,
        weight=checked_weight(given.get("weight", 1.0), f"{item.nodeid}: mark.reward"),
        description=(getattr(function, "__doc__", None) or "").strip().partition("\n")[0] or name,
        optional=bool(given.get("optional")),
    )
    fixtures = our_fixtures(item)
    return Entry(
        file,
        planned,
        isolated=bool(given.get("isolated")) or "overlay" in fixtures,
        asks_for_scoring="weight" in given or "score" in fixtures,
    )


def our_fixtures(item: pytest.Item) -> set[str]:
    """A plain verifier may have a fixture or a parameter of its own called `score`."""
    definitions = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    return {
        name
        for name in ("score", "overlay", "judge")
        if name in definitions
        and definitions[name][-1].func.__module__.startswith("pytest_rewardkit.")
    }


def unknown_fixtures(session: pytest.Session | None) -> Iterator[str]:
    """Only warnings: a plugin may yet supply them, or the test be skipped."""
    for item in session.items if session else ():
        if isinstance(item, pytest.Function):
            defined = item._fixtureinfo.name2fixturedefs
            for name in set(item.fixturenames) - {"request", *defined}:
                yield f"{item.nodeid}: there is no fixture {name!r}"
