"""Built-ins on files."""

import io
import os
import re
from collections.abc import Iterator
from typing import Unpack

from pytest_rewardkit.criteria import similarity
from pytest_rewardkit.criteria import text as texts
from pytest_rewardkit.criteria.builtin import (
    MAX_DOCUMENT_BYTES,
    Result,
    add,
    compiled,
    fails,
    locate,
    require,
    show,
)
from pytest_rewardkit.criteria.registry import Check, CheckOptions
from pytest_rewardkit.errors import SubmissionError
from pytest_rewardkit.sandbox import places
from pytest_rewardkit.sandbox.places import StrPath, decode

MAX_SEARCHED_BYTES = 2 << 30
MAX_DIFFED_BYTES = 16 << 20


def file_exists(path: StrPath, **options: Unpack[CheckOptions]) -> Check:
    """A file or a directory is there. A link counts if it resolves, but not into the tree."""

    def run() -> Result:
        located = locate(path)
        there = os.path.exists(places.current().follow(located, may_leave=True))
        return there or fails(f"{located} does not exist")

    return add("file_exists", path, f"{path} exists", run, options)


def file_not_exists(path: StrPath, **options: Unpack[CheckOptions]) -> Check:
    """Nothing is there, not even a dangling link."""

    def run() -> Result:
        located = locate(path)
        try:
            located.lstat()
        except (FileNotFoundError, NotADirectoryError):
            return True
        except OSError as error:
            raise SubmissionError(f"{located}: {error.strerror}") from None
        return fails(f"{located} exists")

    return add("file_not_exists", path, f"{path} does not exist", run, options)


def file_contains(path: StrPath, text: str, **options: Unpack[CheckOptions]) -> Check:
    """The file holds `text`."""
    require("file_contains", str, text=text)
    return add(
        "file_contains",
        path,
        f"{path} contains {show(text)}",
        lambda: texts.contains(str(path), _chunks(path), text),
        options,
    )


def file_contains_regex(
    path: StrPath, pattern: str | re.Pattern[str], **options: Unpack[CheckOptions]
) -> Check:
    """`re.search` finds `pattern` in the file."""
    regex = compiled("file_contains_regex", pattern)
    return add(
        "file_contains_regex",
        path,
        f"{path} has a match for {show(regex.pattern)}",
        lambda: texts.search(str(path), _chunks(path), regex),
        options,
    )


def file_matches(path: StrPath, expected: str, **options: Unpack[CheckOptions]) -> Check:
    """The file is `expected`, but for outer white space and line ends."""
    require("file_matches", str, expected=expected)
    return add(
        "file_matches",
        path,
        f"{path} is {show(expected)}",
        lambda: texts.matches(str(path), decode(_read(path)), expected),
        options,
    )


def files_equal(path1: StrPath, path2: StrPath, **options: Unpack[CheckOptions]) -> Check:
    """Equal but for outer white space and line ends. Files that are not text compare as bytes."""

    def run() -> Result:
        locate(path2)  # a missing answer file is the grader's fault, whatever the first is
        first, second = _read(path1), _read(path2)
        if first == second:
            return True
        if _is_text(first) and _is_text(second):
            return texts.matches(str(path1), decode(first), decode(second))
        return fails(f"{path1} ({len(first):,} bytes) differs from {path2} ({len(second):,} bytes)")

    return add("files_equal", path1, f"{path1} equals {path2}", run, options)


def diff_ratio(path: StrPath, expected: str, **options: Unpack[CheckOptions]) -> Check:
    """How alike the file and `expected` are, from 0 to 1."""
    require("diff_ratio", str, expected=expected)

    def run() -> Result:
        found = decode(_read(path, MAX_DIFFED_BYTES)).strip()
        wanted = expected.replace("\r\n", "\n").strip()
        value = similarity.ratio(found, wanted)
        return fails(texts.difference(str(path), found, wanted) if value < 1 else "", value)

    return add("diff_ratio", path, f"{path} is like {show(expected)}", run, options)


def _read(path: StrPath, limit: int = MAX_DOCUMENT_BYTES) -> bytes:
    return places.current().read(locate(path), limit)


def _chunks(path: StrPath) -> Iterator[str]:
    raw = places.current().open(locate(path), MAX_SEARCHED_BYTES)
    left = os.fstat(raw.fileno()).st_size  # a log may still be growing
    with io.TextIOWrapper(raw, encoding="utf-8-sig", errors="replace") as file:
        while left > 0 and (chunk := file.read(min(left, texts.WINDOW))):
            left -= len(chunk)
            yield chunk


def _is_text(content: bytes) -> bool:
    return b"\0" not in content and content.decode(errors="replace").encode() == content
