"""What a regrade found, for the terminal and for a spreadsheet."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction

from pytest_rewardkit.batch.results import Line
from pytest_rewardkit.report.wording import printable
from pytest_rewardkit.scoring.aggregate import rounded

_MAX_CAUSES, _MAX_CAUSE_LENGTH, _NAMES_FOR_A_CAUSE = 20, 400, 3


@dataclass
class _Key:
    total: float = 0.0
    scored: int = 0
    zeros: int = 0
    not_scored: int = 0
    after_error: int = 0  # by --on-error=zero

    def __str__(self) -> str:
        mean = f"{self.total / self.scored:.4f}" if self.scored else "undefined"
        anyway = f", {self.after_error} published after a grader error" if self.after_error else ""
        return (
            f"mean {mean} over {self.scored} scored; "
            f"{self.zeros} at zero, {self.not_scored} not scored{anyway}"
        )


def _is_compared(line: Line) -> bool:
    """A grader error is no change of reward."""
    return line.rewards is not None and line.previous is not None and not line.errors


def _reward_changes(line: Line) -> dict[str, tuple[float | None, float | None]]:
    now = line.rewards or {}
    before = {key: rounded(Fraction(value)) for key, value in (line.previous or {}).items()}
    pairs = {key: (before.get(key), now.get(key)) for key in {**now, **before}}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def _criterion_changes(line: Line) -> Iterator[tuple[str, str]]:
    before, now = line.previous_criteria, line.values()
    for name in {**now, **before} if before else ():
        if name not in before or name not in now:
            yield name, "newly scored" if name in now else "no longer scored"
        elif rounded(Fraction(now[name])) != rounded(Fraction(before[name])):
            yield name, "up" if now[name] > before[name] else "down"


class Summary:
    def __init__(self, lines: Iterable[Line]) -> None:
        self.total = self.failed = self._compared = 0
        self._keys: dict[str, _Key] = defaultdict(_Key)
        self._criteria: dict[str, Counter[str]] = defaultdict(Counter)
        self._changed: list[str] = []
        self._errored: Counter[str] = Counter()  # submissions, by criterion
        self._errors: dict[str, list[str]] = defaultdict(list)  # submissions, by cause
        for line in lines:
            self._count(line)
            if _is_compared(line):
                self._compare(line)

    def _count(self, line: Line) -> None:
        self.total += 1
        self.failed += line.rewards is None
        for name, value in (line.rewards or {}).items():
            key = self._keys[name]
            key.total += value
            key.scored += 1
            key.zeros += value == 0 and not line.errors
            key.after_error += bool(line.errors)
        self._errored.update(name for name, one in line.criteria.items() if one.status == "errored")
        for name in line.not_scored:
            self._keys[name].not_scored += 1
        if line.errors:
            self._errors[line.errors[0][:_MAX_CAUSE_LENGTH]].append(line.submission)

    def _compare(self, line: Line) -> None:
        self._compared += 1
        if changes := _reward_changes(line):
            moves = (f"{key} {_shown(old)} -> {_shown(new)}" for key, (old, new) in changes.items())
            self._changed.append(f"{line.submission}: {', '.join(moves)}")
        for name, direction in _criterion_changes(line):
            self._criteria[name][direction] += 1

    def _sections(self) -> Iterator[tuple[str, Iterable[str]]]:
        """The totals come last, where a long list does not push them off the screen."""
        if self._compared:
            changed = f"{len(self._changed)} of {self._compared} with a previous one"
            yield f"Rewards changed for {changed}", self._changed
        if self._criteria:
            ways = {
                name: ", ".join(f"{count} {way}" for way, count in sorted(counts.items()))
                for name, counts in self._criteria.items()
            }
            yield "Criteria that changed", (f"{name}: {ways[name]}" for name in sorted(ways))
        if self._errors:
            causes = [
                f"{', '.join(_first(names, _NAMES_FOR_A_CAUSE))}: {cause}"
                for cause, names in self._errors.items()
            ]
            yield "Grader errors, which the same command tries again", _first(causes, _MAX_CAUSES)
        if always := [name for name, count in self._errored.items() if count == self.total > 1]:
            title = "Errored in every submission, so the tree may be at fault; the details say why"
            yield title, _first(always, _MAX_CAUSES)
        counts = f"scored: {self.total - self.failed}, grader errors: {self.failed}"
        keys = (f"{name}: {key}" for name, key in self._keys.items())
        yield f"Submissions: {self.total}, {counts}", keys

    def __str__(self) -> str:
        return "\n\n".join(
            "\n  ".join(map(printable, (title, *entries))) for title, entries in self._sections()
        )


def _first(entries: list[str], count: int) -> list[str]:
    more = len(entries) - count
    return [*entries[:count], f"and {more} more"] if more > 0 else entries


def _shown(value: float | None) -> str:
    return "none" if value is None else f"{value:.15g}"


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
        changed = ("yes" if _reward_changes(line) else "no") if _is_compared(line) else None
        yield [
            *(line.submission, line.status, changed),
            *map(now.get, keys),
            *map(before.get, keys),
            *map(line.values().get, criteria),
            "\n".join(line.errors),
        ]
