"""Thresholds written beforehand: paths into calibration.json, each with a `min` or a `max`."""

import math
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pytest_rewardkit.batch.calibration.names import hint
from pytest_rewardkit.errors import ConfigError

_ANY = "*"
_DENIED = "no_verdict_with_credit"
_SECTIONS = ("criteria", "overall")

Keys = tuple[str, ...]


class Threshold(NamedTuple):
    keys: Keys
    bound: str  # "min" or "max"
    limit: float


class Acceptance:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            table = tomllib.loads(path.read_text("utf-8-sig"))
        except ValueError as error:
            raise ConfigError(f"{path}: not valid TOML: {error}") from None
        self._thresholds = list(self._read(table, ()))
        if not self._thresholds:
            raise ConfigError(f"{path}: there are no thresholds")

    def _read(self, table: Mapping[str, Any], keys: Keys) -> Iterator[Threshold]:
        for key, value in table.items():
            if isinstance(value, dict) and value:
                yield from self._read(value, (*keys, key))
            elif key in ("min", "max") and type(value) in (int, float) and math.isfinite(value):
                yield Threshold(keys, key, value)
            else:
                raise ConfigError(
                    f"{self._path}: {'.'.join((*keys, key))}: a threshold is a figure's min or "
                    "max, as in kappa.min = 0.6"
                )

    def check(self, document: Mapping[str, Any]) -> list[dict[str, Any]]:
        """A line for each figure that has a threshold. One that is undefined does not meet it."""
        sections = {name: document[name] for name in _SECTIONS}
        lines = []
        for keys, bound, limit in self._thresholds:
            for found, value in self._figures(sections, keys).items():
                met = value is not None and (value >= limit if bound == "min" else value <= limit)
                lines.append({"figure": ".".join(found), bound: limit, "value": value, "met": met})
        # Else a judge that saw no file of the best submissions would pass on the others.
        stated = {line["figure"] for line in lines}
        for name, figures in document["criteria"].items():
            figure = f"criteria.{name}.{_DENIED}"
            if figures[_DENIED] and figure not in stated:
                lines.append({"figure": figure, "max": 0, "value": figures[_DENIED], "met": False})
        return lines

    def _figures(self, sections: Mapping[str, Any], keys: Keys) -> dict[Keys, Any]:
        """`*` stands for every name that has the rest of the path, and at least one must."""
        where = f"{self._path}: {'.'.join(keys)}"
        reached: dict[Keys, Any] = {(): sections}
        for key in keys:
            tables = {path: table for path, table in reached.items() if isinstance(table, dict)}
            reached = {
                (*path, name): table[name]
                for path, table in tables.items()
                for name in (table if key == _ANY else table.keys() & {key})
            }
            if not reached:
                valid = {name for table in tables.values() for name in table}
                raise ConfigError(
                    f"{where}: these labels and options measure no {key!r}. {hint(key, valid)}"
                )
        if not all(value is None or type(value) in (int, float) for value in reached.values()):
            raise ConfigError(f"{where}: this is not one number")
        return reached
