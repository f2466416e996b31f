"""Cut evidence to a model's context."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from pytest_rewardkit.errors import GraderError, SubmissionError
from pytest_rewardkit.judges import prompt
from pytest_rewardkit.judges.evidence import NO_EVIDENCE
from pytest_rewardkit.judges.exhibits import Exhibit
from pytest_rewardkit.judges.speaker import Court
from pytest_rewardkit.judges.spreading import fair_order
from pytest_rewardkit.scoring.score import clip
from pytest_rewardkit.trajectory import render

MAX_IMAGES = 100  # providers refuse more
_MAX_IMAGE_CHARACTERS = 25_000_000  # in all; past that, some call the prompt too long
MEDIA_TOKENS = 1600
_HEADING_TOKENS = 60
_LEAST_TOKENS = 40  # of a file that is shown at all
_SMALLEST_CONTEXT = 300

TokenCounter = Callable[[str], float]


@dataclass
class Showing:
    """The evidence of one list of files, as it is sent."""

    whole: list[Exhibit]
    tokens: float  # the room for it
    count: TokenCounter
    court: Court

    def __post_init__(self) -> None:
        self._fit()

    def _fit(self) -> None:
        self._fitted = fitted = _fit(self.whole, self.tokens, self.count)
        self.blocks = prompt.evidence_blocks(fitted, self.court.settings.perturbation)
        self.records: list[dict[str, Any]] = [found.record(self.court.secrets) for found in fitted]
        self.characters = sum(len(one.text) + 4 * MEDIA_TOKENS * bool(one.url) for one in fitted)

    def media(self, *, references: bool = False) -> set[str]:
        """The kinds that are sent, of the submission or else of the references."""
        return {
            found.part.kind
            for found in self._fitted
            if found.url and found.part.reference == references
        }

    def shrink(self, room: float | None) -> None:
        """The provider found it too long. `room` is what its answer says there is."""
        size = sum(self.count(one.text) + _overhead(one) for one in self._fitted if one.named)
        size = min(self.tokens, size)
        tokens = min(room, size * 0.75) if room else size / 2
        if tokens < _SMALLEST_CONTEXT:
            raise GraderError("the prompt does not fit the model's context")
        self.tokens = tokens
        self._fit()

    def leave_out(self, kind: str, why: str, *, beyond: int) -> None:
        self.whole = without(self.whole, kind, why, beyond=beyond)
        self._fit()


def without(exhibits: list[Exhibit], kind: str, why: str, *, beyond: int = 0) -> list[Exhibit]:
    dropped = [found for found in exhibits if found.url and found.part.kind == kind][beyond:]
    unwanted = set(map(id, dropped))
    return [
        replace(found, url="", status="left-out", note=why) if id(found) in unwanted else found
        for found in exhibits
    ]


def _overhead(exhibit: Exhibit) -> float:
    heading = _HEADING_TOKENS + (len(exhibit.part.label) + len(exhibit.note)) / 3
    return heading + MEDIA_TOKENS * bool(exhibit.url)


def _fit(exhibits: list[Exhibit], tokens: float, count: TokenCounter) -> list[Exhibit]:
    totals = itertools.accumulate(len(one.url) for one in exhibits if one.url and one.is_image)
    sendable = sum(total <= _MAX_IMAGE_CHARACTERS for total in totals)
    images = min(MAX_IMAGES, sendable, max(1, int(tokens // 2 // MEDIA_TOKENS)))
    images = max(images, sum(bool(found.url) for found in exhibits if found.part.reference))
    exhibits = without(exhibits, "image", "too many images for one request", beyond=images)
    # No token is shorter than a byte, so most evidence needs no tokenizer.
    if sum(_overhead(one) + len(one.text.encode(errors="replace")) for one in exhibits) > tokens:
        exhibits = _cut_largest(exhibits, tokens, count)
    own = [found for found in exhibits if not found.part.reference]
    if own and all(map(_shows_nothing, own)):
        raise SubmissionError(NO_EVIDENCE + "; ".join(found.note for found in own[:5]))
    return exhibits


def _shows_nothing(exhibit: Exhibit) -> bool:
    """A corrupt image counts as one that the provider rejects."""
    return not exhibit.url if exhibit.is_image else exhibit.status in ("missing", "left-out")


def _cut_largest(exhibits: list[Exhibit], tokens: float, count: TokenCounter) -> list[Exhibit]:
    """References are never cut."""
    references = [found for found in exhibits if found.part.reference]
    own = [found for found in exhibits if not found.part.reference]
    room = tokens - sum(count(found.text) + _overhead(found) for found in references)
    if room <= 2 * (_HEADING_TOKENS + _LEAST_TOKENS):
        raise GraderError("the criteria and the references alone fill the model's context")
    sizes: dict[int, float] = {}  # of those that there is room to name, by position
    order, spare = fair_order([found.part.label for found in own]), room
    for position in sorted(order, key=lambda position: own[position].part.kind != "trajectory"):
        found = own[position]
        if (least := _overhead(found) + min(len(found.text), _LEAST_TOKENS)) <= spare:
            spare -= least
            room -= _overhead(found)
            sizes[position] = count(found.text)
    cap = render.fair_share(list(sizes.values()), room)
    return references + [
        _cut(found, sizes[position], cap, count) if position in sizes else _unnamed(found)
        for position, found in enumerate(own)
    ]


def _unnamed(exhibit: Exhibit) -> Exhibit:
    if exhibit.part.present:
        return Exhibit(exhibit.part, "left-out", "no room in the model's context", named=False)
    return replace(exhibit, named=False)


def _cut(exhibit: Exhibit, size: float, cap: float, count: TokenCounter) -> Exhibit:
    if size <= cap:
        return exhibit
    characters, lines, steps = int(len(exhibit.text) * cap / size), exhibit.part.lines, 0
    if lines:
        text, steps = render.at_most(lines, characters)
        if (size := count(text)) > cap:  # its labels take more tokens than its contents did
            text, steps = render.at_most(lines, characters := int(characters * cap / size))
    else:
        text = clip(exhibit.text, characters)
    note = f"cut from {len(exhibit.text):,} to {characters:,} characters"
    note += f", without {steps:,} steps in the middle" if steps else ""
    return replace(exhibit, text=text, status="cut", note=f"{note}, to fit the model's context")
