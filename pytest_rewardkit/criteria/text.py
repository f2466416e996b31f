"""Compare and search text that may be huge or hostile."""

import itertools
import re
from collections.abc import Iterable

from pytest_rewardkit.criteria.builtin import Result, fails, is_not, show
from pytest_rewardkit.errors import SubmissionError
from pytest_rewardkit.sandbox.forks import bounded
from pytest_rewardkit.scoring.score import clip

WINDOW = 16 << 20  # characters searched at a time
LONGEST_MATCH = 1 << 20  # in a text of several windows
REGEX_SECONDS = 10  # for each window
_INTERRUPTIBLE = 1 << 18  # on longer texts `re` can go for seconds without seeing a signal
_DIFF_LINES = 40


def excerpt(text: str) -> str:
    return repr(clip(text, 400)) if text else "nothing"


def matches(what: str, found: str, expected: str) -> Result:
    found, expected = found.strip(), expected.replace("\r\n", "\n").strip()
    return found == expected or fails(difference(what, found, expected))


def difference(what: str, found: str, expected: str) -> str:
    if "\n" not in found and "\n" not in expected and max(len(found), len(expected)) < 200:
        return f"{what} is {is_not(found, expected)}"
    import difflib

    # Only the lines from the first difference on are compared: difflib can be quadratic.
    start = 0
    for size in (1 << 16, 1):
        while (piece := found[start : start + size]) and piece == expected[start : start + size]:
            start += size
    start = max(found.rfind("\n", 0, start) + 1, start - 100)
    old, new = (
        [line[:300] for line in text[start : start + 20_000].split("\n")[:_DIFF_LINES]]
        for text in (expected, found)
    )
    diff = difflib.unified_diff(old, new, "expected", "found", lineterm="", n=1)
    line = found.count("\n", 0, start) + 1
    shown = "\n".join(itertools.islice((row for row in diff if row[:2] != "@@"), _DIFF_LINES))
    return f"{what} differs from line {line} on:\n{shown}"


def contains(what: str, chunks: Iterable[str], text: str) -> Result:
    wanted, carried, first = text.replace("\r\n", "\n"), "", ""
    for chunk in chunks:
        first, window = first or excerpt(chunk), carried + chunk
        if wanted in window:
            return True
        carried = window[-len(wanted) :]
    return not wanted or fails(f"{what} does not contain {show(text)}; it has {first or 'nothing'}")


def search(what: str, chunks: Iterable[str], pattern: re.Pattern[str]) -> Result:
    rest = iter(chunks)
    window, start = next(rest, ""), 0
    first = excerpt(window)
    while True:
        following = next(rest, None)
        span = _span(pattern, window, start)
        if span and (following is None or span[1] < len(window) - 1):
            return True
        if following is None:
            return fails(f"{what} has no match for {show(pattern.pattern)}; it has {first}")
        # A match up to the window's edge may owe itself to `$`: it is tried again in the next.
        if span and span[1] - span[0] >= LONGEST_MATCH:
            raise SubmissionError(
                f"{what}: a match is past the limit of {LONGEST_MATCH:,} characters"
            )
        # Starting past the window's own start keeps `^` from matching there.
        window, start = window[-2 * LONGEST_MATCH :] + following, LONGEST_MATCH


def _span(pattern: re.Pattern[str], text: str, start: int) -> tuple[int, int] | None:
    def find() -> tuple[int, int] | None:
        found = pattern.search(text, start)
        return found.span() if found else None

    what = f"the regex {show(pattern.pattern)}"
    return bounded(find, REGEX_SECONDS, what, in_c=len(text) > _INTERRUPTIBLE)
