"""CSV in which no cell can become a formula."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path

from pytest_rewardkit.sandbox.files import write_whole

# A spreadsheet that splits on another separator ignores our quotes, and starts a cell there too.
_FORMULA_START = re.compile(r"""(^|[,;\t\r\n])(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])""")


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """Numbers stay numbers, and None is an empty cell."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in rows)
    write_whole(path, text.getvalue().encode("utf-8-sig", errors="replace"))


def _cell(value: object) -> object:
    if value is None or isinstance(value, int | float):
        return value
    return _FORMULA_START.sub(r"\1'", str(value))
