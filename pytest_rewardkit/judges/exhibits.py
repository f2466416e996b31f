"""Evidence, converted to what a model can take."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from pytest_rewardkit.errors import GraderError, SubmissionError
from pytest_rewardkit.judges import credentials, formats
from pytest_rewardkit.judges.evidence import Evidence, Part
from pytest_rewardkit.sandbox.forks import Child, bounded
from pytest_rewardkit.sandbox.places import decode
from pytest_rewardkit.scoring.score import clip
from pytest_rewardkit.trajectory import render

CONVERSION_SECONDS = 120  # for each file
_EXCERPT = 1500


@dataclass
class Exhibit:
    part: Part
    status: str
    note: str
    text: str = ""
    url: str = ""  # an image or a sound, as a data URL
    named: bool = True  # in the prompt; of too many files it only gives the count

    @property
    def is_image(self) -> bool:
        return self.part.kind == "image"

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
            if exhibit.is_image:
                return replace(exhibit, url=converted)
            return replace(exhibit, text=converted)
        if part.reference or isinstance(converted, GraderError):
            raise GraderError(f"{part.label}: {converted}")
        return replace(exhibit, status="unreadable", note=str(converted))


def _convert(part: Part) -> str | Exception:
    convert = formats.image_url if part.kind == "image" else formats.document_text
    try:
        return bounded(lambda: convert(part.label, part.content), CONVERSION_SECONDS, "reading it")
    except (SubmissionError, GraderError) as error:
        return error
