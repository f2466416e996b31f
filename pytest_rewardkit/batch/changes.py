"""What a regrade found, for the terminal and for a spreadsheet."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from pytest_rewardkit.batch.results import Line
from pytest_rewardkit.scoring.aggregate import rounded

_MAX_NAMED = 50


@dataclass
class _Key:
    total: float = 0.0
    scored: int = 0
    zeros: int = 0
    not_scored: int = 0

    def __str__(self) -> str:
        mean = f"{self.total / self.scored:.4f}" if self.scored else "undefined"
        return (
            f"mean {mean} over {self.scored} scored; "
            f"{self.zeros} at zero, {self.not_scored} not scored"
        )


def reward_changes(line: Line) -> dict[str, tuple[float | None, float | None]]:
    """A grader error is no change of reward, and neither is rounding."""
    if line.rewards is None or line.previous is None:
        return {}
    before = {key: rounded(value) for key, value in line.previous.items()}
    pairs = {key: (before.get(key), line.rewards.get(key)) for key in {**line.rewards, **before}}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def _criterion_changes(line: Line) -> Iterator[tuple[str, str]]:
    if line.rewards is None or not line.previous_criteria:
        return
    before, now = line.previous_criteria, line.values()
    for name in {**now, **before}:
        if name not in before or name not in now:
            yield name, "newly scored" if name in now else "no longer scored"
        elif now[name] != before[name]:
            yield name, "up" if now[name] > before[name] else "down"


class Summary:
    def __init__(self, lines: Iterable[Line]) -> None:
        self.total = self.failed = self._compared = 0
        self._keys: dict[str, _Key] = defaultdict(_Key)
        self._criteria: dict[str, Counter[str]] = defaultdict(Counter)
        self._changed: list[str] = []
        self._errors: list[str] = []
        for line in lines:
            self._count(line)

    def _count(self, line: Line) -> None:
        self.total += 1
        self.failed += line.rewards is None
        self._compared += line.rewards is not None and line.previous is not None
        for key, value in (line.rewards or {}).items():
            self._keys[key].total += value
            self._keys[key].scored += 1
            self._keys[key].zeros += value == 0
        for key in line.not_scored:
            self._keys[key].not_scored += 1
        if changes := reward_changes(line):
            moves = (f"{key} {_shown(old)} -> {_shown(new)}" for key, (old, new) in changes.items())
            self._changed.append(f"{line.submission}: {', '.join(moves)}")
        for name, direction in _criterion_changes(line):
            self._criteria[name][direction] += 1
        if line.errors:
            anyway = "" if line.rewards is None else " (published anyway)"
            self._errors.append(f"{line.submission}{anyway}: {line.errors[0][:300]}")

    def __str__(self) -> str:
        text = [
            f"submissions: {self.total}, scored: {self.total - self.failed}, "
            f"grader errors: {self.failed}",
            *(f"  {name}: {key}" for name, key in self._keys.items()),
        ]
        if self._compared:
            title = (
                f"Rewards changed for {len(self._changed)} of {self._compared} with a previous one"
            )
            text += _section(title, self._changed)
        if self._criteria:
            text += _section(
                "Criteria that changed",
                [
                    f"{name}: {', '.join(f'{count} {way}' for way, count in sorted(ways.items()))}"
                    for name, ways in self._criteria.items()
                ],
            )
        if self._errors:
            text += _section("Grader errors, which the same command tries again", self._errors)
        return "\n".join(map(_printable, text))


def _section(title: str, entries: list[str]) -> list[str]:
    more = len(entries) - _MAX_NAMED
    shown = [*sorted(entries)[:_MAX_NAMED], *[f"and {more} more in the files"] * (more > 0)]
    return ["", title, *(f"  {entry}" for entry in shown)]


def _shown(value: float | None) -> str:
    return "none" if value is None else f"{value:.15g}"


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def table(lines: Callable[[], Iterable[Line]]) -> Iterator[list[object]]:
    """A row for each submission. A cell with no score is empty, never 0."""
    keys: dict[str, None] = {}
    criteria: dict[str, None] = {}
    for line in lines():
        keys |= dict.fromkeys([*(line.rewards or ()), *line.not_scored, *(line.previous or ())])
        criteria |= dict.fromkeys(line.criteria)
    previous = [f"previous {key}" for key in keys]
    yield ["submission", "status", "changed", *keys, *previous, *criteria, "errors"]
    for line in lines():
        now, before = line.rewards or {}, line.previous or {}
        changed = ("yes" if reward_changes(line) else "no") if now and before else None
        yield [
            *(line.submission, line.status, changed),
            *map(now.get, keys),
            *map(before.get, keys),
            *map(line.values().get, criteria),
            "\n".join(line.errors),
        ]
