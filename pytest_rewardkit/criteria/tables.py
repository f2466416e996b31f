"""Built-ins on CSV files and workbooks."""

import contextlib
import csv
import io
import itertools
import re
import warnings
from typing import Any, Unpack

from pytest_rewardkit.criteria.builtin import (
    MAX_DOCUMENT_BYTES,
    Parsed,
    Result,
    add,
    expect,
    fails,
    is_not,
    locate,
    require,
    show,
)
from pytest_rewardkit.criteria.data import same
from pytest_rewardkit.criteria.registry import Check, CheckOptions
from pytest_rewardkit.errors import ConfigError, SubmissionError, describe, require_extra
from pytest_rewardkit.sandbox import places
from pytest_rewardkit.sandbox.forks import bounded
from pytest_rewardkit.sandbox.places import StrPath, decode

MAX_UNPACKED_BYTES = 1 << 30
SHEET_SECONDS = 120


def csv_cell_equals(
    path: StrPath,
    row: int,
    col: int | str,
    expected: str | float,
    *,
    delimiter: str = ",",
    **options: Unpack[CheckOptions],
) -> Check:
    """With `col` by name, row 0 is the first data row; by index, the first line.

    Blank rows do not count. A number as `expected` is compared as a number.
    """
    require(kind := "csv_cell_equals", int, row=row)
    require(kind, (int, str), col=col)
    if not isinstance(delimiter, str) or len(delimiter) != 1:
        raise ConfigError(f"{kind}(): delimiter must be one character, not {delimiter!r}")

    def run() -> Result:
        csv.field_size_limit(MAX_DOCUMENT_BYTES)
        text = decode(places.current().read(locate(path), MAX_DOCUMENT_BYTES))
        lines = csv.reader(io.StringIO(text), delimiter=delimiter)
        rows = (cells for cells in lines if any(map(str.strip, cells)))
        header = next(rows, [])
        seen = f"its header, split at {delimiter!r}, is {show(header)}"
        if isinstance(col, int):
            index, rows = col, (cells for cells in itertools.chain([header], rows))
        elif header.count(col) == 1:
            index = header.index(col)
        else:
            return fails(f"{path} has {header.count(col) or 'no'} columns named {col!r}; {seen}")
        cells = next(itertools.islice(rows, row, None), []) if row >= 0 else []
        if not -len(cells) <= index < len(cells):
            return fails(f"{path} has no cell in row {row}, column {col!r}; {seen}")
        if _cell_is(cells[index], expected):
            return True
        where = f"row {row}, column {col!r} of {path}"
        return fails(f"{where} is {is_not(cells[index], expected)}; {seen}")

    return add(kind, path, f"row {row}, column {col!r} of {path} is {show(expected)}", run, options)


def _cell_is(cell: str, expected: object) -> bool:
    if type(expected) in (int, float) and "_" not in cell:
        from decimal import Decimal

        with contextlib.suppress(ArithmeticError):
            return Decimal(cell) == Decimal(str(expected))
    return cell == str(expected)


def xlsx_cell_equals(
    path: StrPath,
    cell: str,
    expected: Any,
    sheet: str | None = None,
    **options: Unpack[CheckOptions],
) -> Check:
    """The value stored in a cell of `sheet`, or of the active one. Formulas are not computed."""
    require_extra("openpyxl", "documents", kind := "xlsx_cell_equals")
    sheet = sheet or None
    if not isinstance(cell, str) or not re.fullmatch(r"\$?[A-Za-z]{1,3}\$?[1-9]\d*", cell):
        raise ConfigError(f"{kind}(): cell must be like 'B2', not {cell!r}")

    def run() -> Result:
        from openpyxl.utils.cell import coordinate_to_tuple

        workbook, position = _workbooks(path), coordinate_to_tuple(cell.replace("$", ""))
        if sheet is not None and sheet not in workbook.names:
            return fails(f"{path} has no sheet {sheet!r}, only {show(workbook.names)}")
        try:
            value = workbook.cells(sheet, stored=True).get(position)
            formula = workbook.cells(sheet, stored=False).get(position) if value is None else None
        except Exception as error:  # a sheet is parsed only now
            raise SubmissionError(
                f"{path} cannot be read as a workbook: {describe(error)}"
            ) from None
        if formula is not None:
            return fails(f"{cell} in {path} is the formula {show(formula)}, with no stored value")
        which = f" (the active one of {show(workbook.names)})" if sheet is None else ""
        where = f"{cell} in {path}{which if len(workbook.names) > 1 else ''}"
        return expect(where, value, expected, same(value, expected))

    return add(kind, path, f"{cell} in {path} is {show(expected)}", run, options)


class _Workbook:
    def __init__(self, content: bytes) -> None:
        import zipfile

        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise SubmissionError(
                    f"it unpacks past the limit of {MAX_UNPACKED_BYTES >> 20:,} MiB"
                )
        self._content = content
        self._books: dict[bool, Any] = {}
        self._cells: dict[tuple[str | None, bool], dict[tuple[int, int], Any]] = {}
        self.names = bounded(lambda: self._book(True).sheetnames, SHEET_SECONDS, "opening it")

    def _book(self, stored: bool) -> Any:
        import openpyxl

        if stored not in self._books:
            with warnings.catch_warnings(action="ignore"):  # about styles and extensions
                self._books[stored] = openpyxl.load_workbook(
                    io.BytesIO(self._content), read_only=True, data_only=stored
                )
        return self._books[stored]

    def cells(self, name: str | None, *, stored: bool) -> dict[tuple[int, int], Any]:
        def parse() -> dict[tuple[int, int], Any]:
            book = self._book(stored)
            sheet = book.active if name is None else book[name]
            sheet.reset_dimensions()  # some writers state a wrong size
            return {
                (row, column): value
                for row, values in enumerate(sheet.iter_rows(values_only=True), 1)
                for column, value in enumerate(values, 1)
                if value is not None
            }

        if (name, stored) not in self._cells:
            self._cells[name, stored] = bounded(parse, SHEET_SECONDS, "reading the sheet")
        return self._cells[name, stored]


_workbooks = Parsed("a workbook", _Workbook)
