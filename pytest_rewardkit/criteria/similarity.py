"""How alike two texts are: twice the matching characters over all characters, as in difflib.

difflib is quadratic, and from 200 characters on it treats frequent characters as junk. Longer
texts are therefore aligned on runs that are too long to match by chance.
"""

from collections import Counter
from collections.abc import Iterator

_JUNK_FROM = 200
_DIFFLIB_UP_TO = 20_000
_RUN_LENGTHS = (4, 6, 8, 12, 16, 24)
_CHANCE = 1 / 1000
_PIECE = 1500  # characters that are aligned exactly
_ANCHOR, _PROBES = 32, 9

_Range = tuple[int, int]


def ratio(found: str, expected: str) -> float:
    if found == expected:
        return 1.0
    if len(expected) < _JUNK_FROM and len(found) < _DIFFLIB_UP_TO:
        import difflib

        return difflib.SequenceMatcher(None, found, expected).ratio()
    run = _run_length(expected)
    blocks = list(_blocks(found, expected, (0, len(found)), (0, len(expected)), run))
    matched = 0
    for (a, b, size), (next_a, next_b, _) in zip(
        blocks, [*blocks[1:], (len(found), len(expected), 0)], strict=False
    ):
        matched += min(size + run - 1, next_a - a, next_b - b)
    return 2 * matched / (len(found) + len(expected))


def _runs(text: str, span: _Range, run: int) -> list[str]:
    return [text[start : start + run] for start in range(*span)]


def _run_length(text: str) -> int:
    """The shortest run that two places in `text` rarely share."""
    size = min(len(text), 4000)
    for run in _RUN_LENGTHS:
        counts = Counter(_runs(text, (0, size), run)).values()
        if sum(count * (count - 1) for count in counts) <= _CHANCE * size * size:
            break
    return run


def _blocks(a: str, b: str, in_a: _Range, in_b: _Range, run: int) -> Iterator[tuple[int, int, int]]:
    """Stretches of equal runs, in order: (start in a, start in b, number of runs)."""
    from rapidfuzz.distance import LCSseq

    size_a, size_b = in_a[1] - in_a[0], in_b[1] - in_b[0]
    if not (size_a and size_b):
        return
    if size_a * size_b <= _PIECE**2:
        for block in LCSseq.editops(_runs(a, in_a, run), _runs(b, in_b, run)).as_matching_blocks():
            if block.size:
                yield in_a[0] + block.a, in_b[0] + block.b, block.size
        return
    cut_a, cut_b = _cut(a, b, in_a, in_b) if size_a <= size_b else _cut(b, a, in_b, in_a)[::-1]
    yield from _blocks(a, b, (in_a[0], cut_a), (in_b[0], cut_b), run)
    yield from _blocks(a, b, (cut_a, in_a[1]), (cut_b, in_b[1]), run)


def _cut(short: str, long: str, in_short: _Range, in_long: _Range) -> _Range:
    """Matching places near the middle. The median of several, since a paragraph may have moved."""
    size = in_short[1] - in_short[0]
    anchors = []
    for probe in range(_PROBES if size > 4 * _ANCHOR else 0):
        start = in_short[0] + size // 4 + size * probe // (2 * _PROBES)
        guess = in_long[0] + (start - in_short[0]) * (in_long[1] - in_long[0]) // size
        anchor = short[start : start + _ANCHOR]
        hits = long.find(anchor, guess, in_long[1]), long.rfind(anchor, in_long[0], guess + _ANCHOR)
        if near := [hit for hit in hits if 0 <= hit < in_long[1]]:
            anchors.append((start, min(near, key=lambda hit: abs(hit - guess))))
    if not anchors:
        return sum(in_short) // 2, sum(in_long) // 2
    return sorted(anchors, key=lambda pair: pair[1] - pair[0])[len(anchors) // 2]
