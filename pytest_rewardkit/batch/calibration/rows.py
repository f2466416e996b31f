"""The rows of a labels file: CSV as a spreadsheet saves it, or JSON Lines."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from pytest_rewardkit.errors import ConfigError

MAX_BYTES = 64 << 20
_REQUIRED, _OPTIONAL = ("submission", "criterion", "label"), ("rater", "group", "split")
_SEPARATORS = ",;\t|"
_NO_LABEL = ("", "-", "n/a", "na", "null")
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_SAVE_AS = 'save it as "CSV UTF-8"'

Record = tuple[int, Mapping[str, object]]  # the line where it starts, and its cells by column


class Row(NamedTuple):
    where: str  # file and line
    submission: str
    criterion: str
    label: str  # empty if there is none yet
    rater: str
    group: str
    split: str
    typed: bool  # the label is a JSON number, which can be read in only one way


def read_rows(path: Path) -> list[Row]:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise ConfigError(f"{path}: labels may take up to {MAX_BYTES >> 20} MiB")
    if content.startswith(_WORKBOOKS):
        raise ConfigError(f"{path}: this is a workbook; {_SAVE_AS}")
    text = content.decode(json.detect_encoding(content), errors="replace")
    lines = list(io.StringIO(text.rstrip("\x1a"), newline=None))
    is_json = path.suffix.lower() in (".jsonl", ".ndjson", ".json") or text.lstrip()[:1] == "{"
    records = _json_records(path, lines) if is_json else _csv_records(path, lines)
    return [_row(f"{path}:{line}", cells) for line, cells in records]


def _row(where: str, cells: Mapping[str, object]) -> Row:
    texts = {}
    for column in (*_REQUIRED, *_OPTIONAL):
        cell = cells.get(column)
        if isinstance(cell, list | dict):
            raise ConfigError(f"{where}: {column} must be text or a number")
        texts[column] = "" if cell is None else str(cell).strip()
        if "\ufffd" in texts[column]:
            raise ConfigError(f"{where}: the {column} is not valid UTF-8; {_SAVE_AS}")
    if texts["label"].lower() in _NO_LABEL:
        texts["label"] = ""
    elif empty := [column for column in _REQUIRED if not texts[column]]:
        raise ConfigError(f"{where}: there is a label, but no {empty[0]}")
    return Row(where, typed=isinstance(cells.get("label"), int | float), **texts)


def _column(heading: str) -> str:
    return heading.strip(' \t\xa0\ufeff"#').lower()


def _json_records(path: Path, lines: list[str]) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            found = json.loads(line.lstrip("\ufeff"))
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", error)
            raise ConfigError(f"{path}:{number}: not one JSON object a line: {cause}") from None
        cells = {_column(key): found[key] for key in found} if isinstance(found, dict) else {}
        if not cells.keys() >= set(_REQUIRED):
            raise ConfigError(f"{path}:{number}: expected an object with {', '.join(_REQUIRED)}")
        yield number, cells


def _csv_records(path: Path, lines: list[str]) -> Iterator[Record]:
    start, separator = _header(path, lines)
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    columns: list[str] = []
    number = start + 1
    try:
        for cells in reader:
            headings = list(map(_column, cells))
            if set(headings) >= set(_REQUIRED):  # again, where files were joined
                columns = headings
                if twice := [name for name in (*_REQUIRED, *_OPTIONAL) if columns.count(name) > 1]:
                    raise ConfigError(f"{path}:{number}: two columns are called {twice[0]}")
            elif any(headings[len(columns) :]) or _is_split_number(columns, headings, separator):
                raise ConfigError(
                    f"{path}:{number}: a cell has no heading. "
                    f'Put a value that holds {separator!r} in quotes, as in "0,5"'
                )
            elif len(cells) == 1 and any(cells[0].count(other) > 1 for other in ",;\t"):
                raise ConfigError(f"{path}:{number}: its separator is not {separator!r}, as above")
            elif any(headings):
                yield number, dict(zip(columns, cells, strict=False))
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise ConfigError(f"{path}:{number}: not valid CSV; check its quotes: {error}") from None


def _is_split_number(columns: list[str], cells: list[str], separator: str) -> bool:
    """An unquoted 0,5 that has spilled into the next column."""
    after = columns.index("label") + 1
    pair = cells[after - 1 : after + 1]
    shifted = len(cells) > len(columns) or columns[after : after + 1] == [""]
    return separator == "," and shifted and len(pair) == 2 and all(map(str.isdecimal, pair))


def _header(path: Path, lines: list[str]) -> tuple[int, str]:
    """Its position and its separator. What stands above it is a title."""
    nearest: set[str] = set()
    for position, line in enumerate(lines):
        if re.search("|".join(_REQUIRED), line, re.IGNORECASE):
            for separator in _SEPARATORS:
                found = set(map(_column, line.rstrip("\n").split(separator))) & set(_REQUIRED)
                if len(found) == len(_REQUIRED):
                    return position, separator
                nearest = max(nearest, found, key=len)
    lacking = " or ".join(name for name in _REQUIRED if name not in nearest)
    raise ConfigError(
        f"{path}: there is no column called {lacking}. One row must name {', '.join(_REQUIRED)}"
    )
