"""A regrade's results as submissions by criteria, with distributions and changes."""

from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from pytest_rewardkit.report import stored
from pytest_rewardkit.scoring.score import clip

_BINS = 10
_REASON = 240


class Cell(NamedTuple):
    value: float | None
    status: str
    before: float | None = None
    reason: str = ""

    @property
    def changed(self) -> bool:
        return self.before is not None and self.value != self.before


@dataclass
class Column:
    name: str
    file: str  # empty for a reward key
    cells: list[Cell]

    @property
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
        (low, high), counts = self.span, [0] * _BINS
        for value in self.values:
            counts[min(int(round((value - low) / (high - low) * _BINS, 9)), _BINS - 1)] += 1
        return counts


class HeatMap(NamedTuple):
    results: list[dict[str, Any]]
    keys: list[Column]
    criteria: list[Column]

    @property
    def changed_rows(self) -> list[int]:
        return [
            row
            for row, result in enumerate(self.results)
            if result["rewards"]
            and any(column.cells[row].changed for column in self.keys + self.criteria)
        ]


def read(folder: Path) -> HeatMap:
    file = folder / stored.RESULTS_FILE
    # What follows the last line end was cut off by an interruption.
    lines = enumerate(file.read_bytes().split(b"\n")[:-1], 1)
    latest = {
        (result := stored.parse(line, f"{file}:{position}"))["submission"]: result
        for position, line in lines
    }
    results = [latest[name] for name in sorted(latest)]
    keys = dict.fromkeys(
        key
        for result in results
        for key in [*(result["rewards"] or ()), *result["not_scored"], *(result["previous"] or ())]
    )
    cells = [_criteria(result, folder) for result in results]
    return HeatMap(
        results,
        [Column(key, "", [_reward(result, key) for result in results]) for key in keys],
        [
            Column(
                identity.partition("::")[2],
                identity.partition("::")[0],
                [row.get(identity, Cell(None, "absent")) for row in cells],
            )
            for identity in sorted(
                dict.fromkeys(identity for row in cells for identity in row),
                key=lambda identity: identity.partition("::")[0],
            )
        ],
    )


def _reward(result: dict[str, Any], key: str) -> Cell:
    before = (result["previous"] or {}).get(key)
    if result["rewards"] is None:
        return Cell(None, "grader-error")
    if key in result["rewards"]:
        return Cell(result["rewards"][key], "scored", before)
    return Cell(None, "not-scored" if key in result["not_scored"] else "absent", before)


def _criteria(result: dict[str, Any], folder: Path) -> dict[str, Cell]:
    detailed = stored.criteria(stored.details_in(folder / result["folder"]))
    cells = {}
    for identity, found in result["criteria"].items():
        value = found["value"] if found["status"] == "scored" else None
        before = (result["previous_criteria"] or {}).get(identity)
        if found["status"] == "grader-error" or before == found["value"]:
            before = None  # a failure of the grader is no change in the submission's score
        detail = detailed.get(identity, {}) if value != 1 else {}
        reason = clip(detail.get("error") or detail.get("reasoning", ""), _REASON)
        cells[identity] = Cell(value, found["status"], before, reason)
    return cells
