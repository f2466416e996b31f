"""Gather what a judge will see, as the bytes that are there now."""

import codecs
import contextlib
import fnmatch
import hashlib
import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from pytest_rewardkit.errors import GraderError, SubmissionError
from pytest_rewardkit.judges import formats
from pytest_rewardkit.judges.models import Panel
from pytest_rewardkit.judges.spreading import fair_order
from pytest_rewardkit.sandbox import places
from pytest_rewardkit.sandbox.places import NotThere, within
from pytest_rewardkit.trajectory import reader, render
from pytest_rewardkit.trajectory.model import Trajectory

MAX_TEXT_BYTES = 8 << 20  # more than any context holds; of a longer file, the two ends
MAX_FOLDER_TEXT_BYTES = 64 << 20  # of all that one path names; the largest files are cut
MAX_FILE_BYTES = 64 << 20  # of an image or a document
MAX_TOTAL_BYTES = 512 << 20  # of all of those
MAX_FILES = 5000  # for one path
MAX_LISTED_FILES = 200_000  # to choose those from
MAX_MEDIA_BYTES = 20 << 20  # of a trajectory, in all
NO_EVIDENCE = "no evidence to judge: "
_UTF_16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_PASSED_OVER = ("node_modules", "__pycache__")

Kind = Literal["text", "document", "image", "audio", "trajectory"]


@dataclass(eq=False)
class Part:
    label: str  # the path as the author would write it
    kind: Kind = "text"
    content: bytes = b""
    lines: list[render.Line] = field(default_factory=list)  # of a trajectory
    reference: bool = False
    status: Literal["seen", "cut", "missing", "left-out", "unreadable"] = "seen"
    note: str = ""
    media_type: str = ""

    @property
    def present(self) -> bool:
        return self.status not in ("missing", "left-out")

    @cached_property
    def digest(self) -> str:
        # The note on a part that is absent may hold this machine's paths.
        about = self.label, self.kind, self.reference, self.status, self.present and self.note
        digest = hashlib.sha256(ascii((about, self.media_type)).encode())
        digest.update(self.content)
        for line in self.lines:
            digest.update("\0".join(("", *line)).encode(errors="replace"))
        return digest.hexdigest()


@dataclass(eq=False)
class Evidence:
    parts: list[Part]

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256("".join(part.digest for part in self.parts).encode()).hexdigest()

    @cached_property
    def absence(self) -> str | None:
        """Why the submission cannot be judged, if so."""
        for part in self.parts:
            if part.kind == "trajectory" and not part.present:
                return NO_EVIDENCE + part.note  # or "it did not cheat" would pass without one
        own = [part for part in self.parts if not part.reference]
        if own and not any(part.present for part in own):
            return NO_EVIDENCE + "; ".join(part.note for part in own[:5])
        return None


def gather(panel: Panel, text: str | None = None) -> dict[tuple[str, ...], Evidence]:
    """The evidence for each list of files that a criterion of `panel` is judged on."""
    judge, gatherer = panel.judge, _Gatherer()
    references = [*gatherer.path(judge.reference, reference=True)] if judge.reference else []
    last = [*_trajectory(judge.atif_trajectory)] if judge.atif_trajectory else []
    if text is not None:
        last.append(Part("text", content=text.encode(errors="replace")))
    gathered = {}
    for files in {criterion.files or judge.files for criterion in panel.criteria.values()}:
        parts = [part for path in files for part in gatherer.path(path)]
        ordered = sorted(
            dict.fromkeys([*references, *parts, *last]), key=lambda part: not part.reference
        )
        gathered[files] = Evidence(ordered)
    return gathered


class _Gatherer:
    def __init__(self) -> None:
        self._here = places.current()
        self._parts: dict[tuple[Path, bool], Part] = {}
        self._bytes = 0

    def path(self, path: str, *, reference: bool = False) -> Iterator[Part]:
        located = self._here.locate(path)
        reference = reference or self._here.in_tree(located)
        if not reference and within(located, self._here.workspace):
            self._here.require_workspace()
        listed = itertools.islice(self._expand(located, path, reference), MAX_LISTED_FILES)
        files = list(dict.fromkeys(listed))  # `**/*` reaches a file by several ways
        if not files:
            if reference:
                raise GraderError(f"the reference {path} has no files")
            yield Part(path, status="missing", note=f"{path} has no files")
        elif len(files) > MAX_FILES:
            note = f"{len(files) - MAX_FILES:,} files are past the limit of {MAX_FILES:,}"
            yield Part(path, reference=reference, status="left-out", note=note)
            files = [files[position] for position in sorted(fair_order(files)[:MAX_FILES])]
        share = render.fair_share(list(map(_size, files)), MAX_FOLDER_TEXT_BYTES)
        for file in files:
            if (file, reference) not in self._parts:
                most = int(min(share, MAX_TEXT_BYTES))
                self._parts[file, reference] = self._read(file, reference, most)
            yield self._parts[file, reference]

    def _expand(self, located: Path, path: str, reference: bool) -> Iterator[Path]:
        if not formats.is_glob(path) or os.path.lexists(located):
            yield from self._walk(located, reference)
        # Also then: a file that is called `*.py` must not stand in for all the others.
        # Only the author's part of the path is a pattern: the workspace's own may hold a `[`.
        base = located
        while formats.is_glob(path):
            base, path = base.parent, os.path.dirname(os.path.normpath(path))
        if base != located:
            yield from self._match(base, located.relative_to(base).parts, reference)

    def _match(self, folder: Path, pattern: tuple[str, ...], reference: bool) -> Iterator[Path]:
        if not pattern:
            yield from self._walk(folder, reference)
        elif pattern[0] == "**":
            yield from self._match(folder, pattern[1:], reference)
            for child in self._children(folder, reference) if pattern[1:] else ():
                if os.path.isdir(child) and not os.path.islink(child):
                    yield from self._match(child, pattern, reference)
        else:
            for child in self._children(folder, reference, pattern[0]):
                yield from self._match(child, pattern[1:], reference)

    def _children(self, folder: Path, reference: bool, pattern: str = "*") -> list[Path]:
        try:
            names = sorted(fnmatch.filter(os.listdir(self._here.follow(folder)), pattern))
        except (OSError, SubmissionError):
            return []
        children = [
            folder / name
            for name in names
            if (name[0] != "." or pattern[0] == ".")
            and (name not in _PASSED_OVER or name == pattern)
        ]
        return [child for child in children if reference or not self._here.in_tree(child)]

    def _walk(self, located: Path, reference: bool) -> Iterator[Path]:
        pending = [located]
        while pending:
            path = pending.pop()
            if os.path.isdir(path) and (not os.path.islink(path) or self._may_enter(path, located)):
                pending += reversed(self._children(path, reference))
            else:
                yield path

    def _may_enter(self, link: Path, named: Path) -> bool:
        """Only one that the author named. Reading any other gives the reason against it."""
        with contextlib.suppress(SubmissionError):
            return link == named and bool(self._here.follow(link))
        return False

    def _label(self, file: Path) -> str:
        """The same wherever the run is, so that it can be part of a cache key."""
        here = self._here
        if here.in_tree(file):
            return f"/tests/{file.relative_to(here.tree)}"
        if within(file, here.workspace):
            return str(file.relative_to(here.workspace))
        if within(file, here.trajectory.parent):
            return f"/logs/agent/{file.relative_to(here.trajectory.parent)}"
        return str(file)

    def _read(self, file: Path, reference: bool, most_text: int) -> Part:
        part = Part(self._label(file), reference=reference)
        if formats.is_image(file.name) or formats.is_document(file.name):
            part.kind = "image" if formats.is_image(file.name) else "document"
        try:
            if part.kind == "text":
                self._read_text(part, file, most_text)
            elif self._bytes > MAX_TOTAL_BYTES:
                raise SubmissionError(f"past the limit of {MAX_TOTAL_BYTES >> 20} MiB of evidence")
            else:
                part.content = self._here.read(file, MAX_FILE_BYTES)
                self._bytes += len(part.content)
        except SubmissionError as error:
            absent = isinstance(error, NotThere)
            if reference:  # one that is there and is refused was tampered with
                raise (GraderError if absent else SubmissionError)(
                    f"the reference {error}"
                ) from None
            part.status = "missing" if absent else "left-out"
            part.note = str(error).replace(str(file), part.label)
        return part

    def _read_text(self, part: Part, file: Path, most: int) -> None:
        with self._here.open(file) as stream:
            size = os.fstat(stream.fileno()).st_size
            if size <= most:
                part.content = stream.read(size)
            else:
                head = stream.read(most // 2)
                stream.seek(size - len(head))
                part.content = b"%s\n[... cut ...]\n%s" % (head, stream.read(len(head)))
                part.status, part.note = "cut", f"{size:,} bytes"
        if part.content.startswith(_UTF_16_MARKS) and size <= most and _is_binary(part.content):
            part.content = part.content.decode("utf-16", errors="replace").encode()
        if _is_binary(part.content):
            part.content, part.status, part.note = b"", "unreadable", f"not text; {size:,} bytes"


def _is_binary(content: bytes) -> bool:
    """A stray control character or mark must not be a way to hide a file from the judge."""
    sample = content[:8192]
    controls = sum(byte < 9 or 13 < byte < 27 for byte in sample) if b"\0" in sample else 0
    return controls > 2 + len(sample) / 20


def _size(file: Path) -> int:
    return min(os.path.getsize(file), MAX_TEXT_BYTES) if os.path.isfile(file) else 0


def _trajectory(path: str) -> Iterator[Part]:
    here = places.current()
    located = here.locate(path)
    try:
        trajectory = reader.read(located)
    except SubmissionError as error:
        yield Part("trajectory", "trajectory", status="missing", note=str(error))
        return
    yield Part("trajectory", "trajectory", lines=list(render.lines(trajectory)))
    yield from _media(trajectory, located.parent)


def _media(trajectory: Trajectory, folder: Path) -> Iterator[Part]:
    here, room = places.current(), MAX_MEDIA_BYTES
    sources = {
        (run.folder, source.path): source
        for run in trajectory.walk()
        for step in run.own_steps
        for source in step.media
    }
    for (below, _), source in sources.items():
        kind: Kind = "audio" if source.media_type.startswith("audio") else "image"
        part = Part(f"trajectory media {source.path[:200]}", kind, media_type=source.media_type)
        try:
            file = reader.inside(folder, source.path, below)
            if here.regular_file(file).stat().st_size > room:
                raise SubmissionError(f"past the limit of {MAX_MEDIA_BYTES >> 20} MiB of media")
            part.content = here.read(file, room)
            room -= len(part.content)
        except SubmissionError as error:
            part.status, part.note = "left-out", str(error)
        yield part
