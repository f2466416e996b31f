"""The built-in on SQLite."""

import contextlib
import os
import shutil
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Unpack

from pytest_rewardkit.criteria.builtin import Result, add, expect, fails, locate, require, show
from pytest_rewardkit.criteria.registry import Check, CheckOptions
from pytest_rewardkit.errors import SubmissionError
from pytest_rewardkit.sandbox import places
from pytest_rewardkit.sandbox.places import StrPath
from pytest_rewardkit.sandbox.scratch import scratch_directory

QUERY_SECONDS = 20
MAX_COPIED_BYTES = 2 << 30
MAX_VALUE_BYTES = 64 << 20


def sqlite_query_equals(
    db_path: StrPath, query: str, expected: Any, **options: Unpack[CheckOptions]
) -> Check:
    """The first column of the first row is `expected`. The database is never changed."""
    require("sqlite_query_equals", str, query=query)

    def run() -> Result:
        try:
            with _opened(locate(db_path), "journal_mode" in query.lower()) as database:
                deadline = time.monotonic() + QUERY_SECONDS
                database.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
                database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
                database.text_factory = lambda text: text.decode(errors="replace")
                row = database.execute(query).fetchone()
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR)
            if code == sqlite3.SQLITE_INTERRUPT:
                raise SubmissionError(
                    f"the query ran past the limit of {QUERY_SECONDS} s"
                ) from None
            if code == sqlite3.SQLITE_ERROR:  # no such table, for one
                return fails(f"the query fails on {db_path}: {error}")
            raise SubmissionError(f"{db_path}: {error}") from None
        if row is None:
            return fails(f"the query gives no rows in {db_path}")
        return expect("the query's result", row[0], expected, bool(row[0] == expected))

    description = f"`{query}` in {db_path} gives {show(expected)}"
    return add("sqlite_query_equals", db_path, description, run, options)


@contextlib.contextmanager
def _opened(located: Path, asks_for_mode: bool) -> Iterator[sqlite3.Connection]:
    here = places.current()
    real = here.regular_file(located)
    logs = [suffix for suffix in ("-wal", "-journal") if os.path.lexists(f"{real}{suffix}")]
    with contextlib.ExitStack() as stack:
        uri = f"{real.as_uri()}?mode=ro&immutable=1"
        if logs or asks_for_mode:  # reading these writes files, so it is done in a copy
            copy = stack.enter_context(scratch_directory()) / "database"
            for suffix in ("", *logs):
                named = Path(f"{real}{suffix}") if suffix else located
                shutil.copyfile(here.regular_file(named, MAX_COPIED_BYTES), f"{copy}{suffix}")
            uri = copy.as_uri()
        database = stack.enter_context(contextlib.closing(sqlite3.connect(uri, uri=True)))
        database.execute("pragma query_only = on")
        yield database
