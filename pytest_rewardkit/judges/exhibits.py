"""Evidence, converted and cut to a model's context."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from pytest_rewardkit.errors import GraderError, SubmissionError
from pytest_rewardkit.judges import credentials, formats
from pytest_rewardkit.judges.evidence import NO_EVIDENCE, Evidence, Part
from pytest_rewardkit.sandbox.forks import Child, bounded
from pytest_rewardkit.sandbox.places import decode
from pytest_rewardkit.scoring.score import clip
from pytest_rewardkit.trajectory import render

CONVERSION_SECONDS = 120  # for each file
MAX_IMAGES = 100  # providers refuse more
MEDIA_TOKENS = 1600
_HEADING_TOKENS = 40
_EXCERPT = 1500


@dataclass
class Exhibit:
    part: Part
    status: str
    note: str
    text: str = ""
    url: str = ""  # an image or a sound, as a data URL

    def record(self, secrets: list[str]) -> dict[str, Any]:
        fields = {
            "path": self.part.label,
            "status": self.status,
            "kind": self.part.kind,
            "reference": self.part.reference,
            "note": credentials.redact(self.note, secrets),
            "excerpt": clip(credentials.redact(self.text, secrets), _EXCERPT),
        }
        return {key: value for key, value in fields.items() if value}


class Converter:
    """Converts each document and image once, in a child: beside litellm's import, and apart."""

    def __init__(self) -> None:
        self._started: dict[str, asyncio.Future[dict[str, str | Exception]]] = {}
        self._texts: dict[str, str] = {}  # by digest: many criteria may share one file

    def start(self, evidence: Iterable[Evidence]) -> None:
        """One child for all of a judge's evidence, however many lists of files it has."""
        parts = {
            part.digest: part
            for each in evidence
            for part in each.parts
            if part.kind in ("document", "image")
            and part.present
            and part.digest not in self._started
        }
        if parts:
            child = Child(lambda: {digest: _convert(part) for digest, part in parts.items()})
            self._started |= dict.fromkeys(parts, asyncio.ensure_future(child.awaited()))

    async def exhibits(self, evidence: Evidence) -> list[Exhibit]:
        """`start` has been given `evidence`."""
        return [await self._exhibit(part) for part in evidence.parts]

    async def _exhibit(self, part: Part) -> Exhibit:
        exhibit = Exhibit(part, part.status, part.note)
        if not part.present:
            return exhibit
        if part.kind in ("text", "trajectory"):
            if part.digest not in self._texts:
                self._texts[part.digest] = (
                    render.render(part.lines)[0] if part.lines else decode(part.content)
                )
            return replace(exhibit, text=self._texts[part.digest])
        if part.kind == "audio":
            return replace(exhibit, url=formats.data_url(part.media_type, part.content))
        converted = (await asyncio.shield(self._started[part.digest]))[part.digest]
        if isinstance(converted, str):
            return (
                replace(exhibit, url=converted)
                if part.kind == "image"
                else replace(exhibit, text=converted)
            )
        if part.reference or isinstance(converted, GraderError):
            raise GraderError(f"{part.label}: {converted}")
        return replace(exhibit, status="unreadable", note=str(converted))


def _convert(part: Part) -> str | Exception:
    convert = formats.image_url if part.kind == "image" else formats.document_text
    try:
        return bounded(lambda: convert(part.label, part.content), CONVERSION_SECONDS, "reading it")
    except (SubmissionError, GraderError) as error:
        return error


def without(exhibits: list[Exhibit], kind: str, why: str, *, beyond: int = 0) -> list[Exhibit]:
    dropped = [found for found in exhibits if found.url and found.part.kind == kind][beyond:]
    unwanted = set(map(id, dropped))
    return [
        replace(found, url="", status="left-out", note=why) if id(found) in unwanted else found
        for found in exhibits
    ]


def fit(exhibits: list[Exhibit], tokens: float, count: Callable[[str], float]) -> list[Exhibit]:
    """Cut the submission's largest parts until all fit in `tokens`. References are never cut."""
    own = [found for found in exhibits if not found.part.reference]
    if own and all(found.status in ("missing", "left-out") for found in own):
        raise SubmissionError(NO_EVIDENCE + "; ".join(found.note for found in own[:5]))
    images = min(MAX_IMAGES, max(1, int(tokens // 2 // MEDIA_TOKENS)))
    exhibits = without(exhibits, "image", "too many images for one request", beyond=images)
    overhead = [_HEADING_TOKENS + MEDIA_TOKENS * bool(found.url) for found in exhibits]
    if sum(overhead) + 4 * sum(len(found.text) for found in exhibits) <= tokens:
        return exhibits  # no character takes more than four tokens
    sizes = [count(found.text) for found in exhibits]
    sized = list(zip(exhibits, sizes, overhead, strict=True))
    room = tokens - sum(size + extra for found, size, extra in sized if found.part.reference)
    if room <= _HEADING_TOKENS:
        raise GraderError("the criteria and the references alone fill the model's context")
    room -= sum(extra for found, _, extra in sized if not found.part.reference)
    if room <= 0:
        raise SubmissionError("the submission has more files than the model's context can list")
    cap = render.fair_share([size for found, size, _ in sized if not found.part.reference], room)
    return [
        found
        if found.part.reference or size <= cap
        else _cut(found, int(len(found.text) * cap / size))
        for found, size, _ in sized
    ]


def _cut(exhibit: Exhibit, characters: int) -> Exhibit:
    if exhibit.part.lines:
        text = render.render(exhibit.part.lines, characters)[0]
        if len(text) > 1.1 * characters:
            raise SubmissionError("the trajectory has more steps than the model's context can list")
    else:
        text = clip(exhibit.text, characters)
    note = (
        f"cut from {len(exhibit.text):,} to {characters:,} characters, to fit the model's context"
    )
    return replace(exhibit, text=text, status="cut", note=note)
