"""A regrade's results as submissions by criteria, with distributions and changes."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from pytest_rewardkit.report import agreement, stored
from pytest_rewardkit.scoring.aggregate import rounded
from pytest_rewardkit.scoring.plan import REWARD
from pytest_rewardkit.scoring.score import clip

MAX_CELLS = 50_000  # a browser lays out no more in good time
_BINS = 10
_REASON = 240

Result = Mapping[str, Any]  # a line of results.jsonl


class Cell(NamedTuple):
    status: str
    value: float | None = None  # None counts in no mean
    before: float | None = None
    changed: bool = False
    reason: str = ""


_ABSENT = Cell("absent")


@dataclass
class Column:
    name: str
    file: str  # empty for a reward key
    cells: list[Cell]

    @cached_property
    def values(self) -> list[float]:
        return [cell.value for cell in self.cells if cell.value is not None]

    @property
    def mean(self) -> float | None:
        return fmean(self.values) if self.values else None

    @property
    def span(self) -> tuple[float, float]:
        return min([0, *self.values]), max([1, *self.values])

    @property
    def histogram(self) -> list[int]:
        return agreement.histogram(self.values, *self.span, _BINS)

    @cached_property
    def changes(self) -> int:
        return sum(cell.changed for cell in self.cells)


class Change(NamedTuple):
    submission: str
    keys: list[tuple[str, Cell]]
    criteria: list[tuple[str, Cell]]


class HeatMap(NamedTuple):
    results: list[Result]
    keys: list[Column]
    criteria: list[Column]

    @property
    def compared(self) -> int:
        return sum(map(_is_compared, self.results))

    @property
    def changes(self) -> list[Change]:
        def changed(columns: list[Column], row: int) -> list[tuple[str, Cell]]:
            return [(each.name, each.cells[row]) for each in columns if each.cells[row].changed]

        rows = (
            Change(result["submission"], changed(self.keys, row), changed(self.criteria, row))
            for row, result in enumerate(self.results)
        )
        return [change for change in rows if change.keys or change.criteria]

    @property
    def shown(self) -> list[Column]:
        """If not all criteria fit: those that changed most, and then those that vary most."""

        def interest(column: Column) -> tuple[int, float]:
            mean = column.mean or 0
            return column.changes, sum(abs(value - mean) for value in column.values)

        room = MAX_CELLS // max(len(self.results), 1)
        chosen = set(map(id, sorted(self.criteria, key=interest, reverse=True)[:room]))
        return [column for column in self.criteria if id(column) in chosen]


def read(folder: Path) -> HeatMap:
    file = folder / stored.RESULTS_FILE
    # What follows the last line end was cut off by an interruption.
    lines = enumerate(file.read_bytes().split(b"\n")[:-1], 1)
    results: list[Result] = [stored.parse(line, f"{file}:{number}") for number, line in lines]
    results.sort(key=lambda result: result["submission"])
    keys = dict.fromkeys(
        key
        for result in results
        for key in [*(result["rewards"] or ()), *result["not_scored"], *(result["previous"] or ())]
    )
    rows = [_criteria(result, folder) for result in results]
    identities = (name.partition("::") for name in dict.fromkeys(n for row in rows for n in row))
    return HeatMap(
        results,
        [
            Column(key, "", [_reward(result, key) for result in results])
            for key in sorted(keys, key=lambda key: (key != REWARD, key))
        ],
        [
            Column(name, where, [row.get(f"{where}::{name}", _ABSENT) for row in rows])
            for where, _, name in sorted(identities, key=lambda parts: parts[0])
        ],
    )


def _is_compared(result: Result) -> bool:
    """A failure of the grader is no change in the submission's score."""
    return result["rewards"] is not None and result["previous"] is not None and not result["errors"]


def _cell(status: str, value: float | None, before: float | None, compared: bool) -> Cell:
    value, before = (None if each is None else rounded(each) for each in (value, before))
    return Cell(status, value, before, compared and value != before)


def _reward(result: Result, key: str) -> Cell:
    if result["rewards"] is None:
        return Cell("grader-error")
    value, before = result["rewards"].get(key), (result["previous"] or {}).get(key)
    missing = "not-scored" if key in result["not_scored"] else "absent"
    return _cell(missing if value is None else "scored", value, before, _is_compared(result))


def _criteria(result: Result, folder: Path) -> dict[str, Cell]:
    detailed = stored.criteria(stored.details_in(folder / result["folder"]))
    previous = result["previous_criteria"]
    compared = bool(previous) and _is_compared(result)
    cells = {}
    for identity, found in result["criteria"].items():
        value = None if found["status"] in stored.UNCOUNTED else found["value"]
        cell = _cell(found["status"], value, previous.get(identity), compared)
        if cell.value != 1 or cell.changed or cell.status != "scored":
            cell = cell._replace(reason=clip(stored.reason(detailed.get(identity, {})), _REASON))
        cells[identity] = cell
    for identity in previous if compared else ():
        cells.setdefault(identity, _cell("absent", None, previous[identity], compared))
    return cells
