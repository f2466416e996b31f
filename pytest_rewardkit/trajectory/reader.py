"""Read an ATIF file together with the files that it refers to."""

import contextlib
import os
from pathlib import Path
from typing import Any

import msgspec

from pytest_rewardkit.errors import SubmissionError
from pytest_rewardkit.sandbox import places
from pytest_rewardkit.sandbox.places import Places, within
from pytest_rewardkit.trajectory.model import Trajectory

MAX_BYTES = 512 << 20
_HINT = (
    "A verifier in its own container sees only what task.toml declares: "
    'artifacts = ["/app", "/logs/agent/trajectory.json"], and continuation files too'
)


def read(located: Path) -> Trajectory:
    return read_both(located)[0]


def read_with_files(located: Path) -> tuple[Trajectory, set[str]]:
    """The run, and the real paths of all the files that it was read from."""
    reader = _Reader(places.current(), located.parent)
    return _read(reader, located)[0], reader.seen


def read_both(located: Path) -> tuple[Trajectory, dict[str, Any]]:
    """The run, typed and as plain dicts. Referred files are embedded in both."""
    return _read(_Reader(places.current(), located.parent), located)


def _read(reader: "_Reader", located: Path) -> tuple[Trajectory, dict[str, Any]]:
    try:
        document = reader.file(located, ())
        return msgspec.convert(document, Trajectory, strict=False), document
    except SubmissionError as error:
        cause = str(error)
    except (msgspec.MsgspecError, RecursionError, AttributeError, TypeError) as error:
        cause = f"{located} is not ATIF: {error}"
    raise SubmissionError(f"no usable trajectory: {cause}. {_HINT}")


def inside(folder: Path, reference: str, below: str) -> Path:
    """Where a reference in a file of `folder / below` leads, which must be inside `folder`."""
    located = places.current().locate(reference, base=folder / below)
    with contextlib.suppress(ValueError):  # a character that no path can hold
        if "://" not in reference and within(os.path.realpath(located), os.path.realpath(folder)):
            return located
    raise SubmissionError(f"{reference[:200]!r} leaves the trajectory's folder")


class _Reader:
    def __init__(self, here: Places, folder: Path) -> None:
        self._here, self._folder = here, folder
        self.seen: set[str] = set()
        self._embedded: set[str] = set()  # by id

    def file(self, located: Path, referrers: tuple[str, ...]) -> dict[str, Any]:
        real = os.path.realpath(located)
        if real in referrers:
            raise SubmissionError(f"{located} is part of a cycle of references")
        self.seen.add(real)
        text = self._here.read(located, MAX_BYTES).decode("utf-8-sig", errors="replace")
        try:
            document = msgspec.json.decode(text)
        except msgspec.DecodeError:
            import json  # Python's own writer can leave NaN or half a surrogate pair

            try:
                document = json.loads(text)
            except ValueError as error:
                raise SubmissionError(f"{located} is not whole JSON: {error}") from None
        return self._resolved(document, located, (*referrers, real))

    def _resolved(self, document: Any, file: Path, referrers: tuple[str, ...]) -> dict[str, Any]:
        steps = document.get("steps") if isinstance(document, dict) else None
        if not steps or not all("source" in step or "tool_calls" in step for step in steps):
            raise SubmissionError(f"{file} is not ATIF: it has no steps with a source")
        embedded = document.get("subagent_trajectories") or ()
        self._embedded.update(filter(None, (each.get("trajectory_id") for each in embedded)))
        subagents = [self._resolved(subagent, file, referrers) for subagent in embedded]
        own = {subagent.get("trajectory_id") for subagent in subagents} - {None}
        for reference in _references(steps):
            if (wanted := reference.get("trajectory_id")) in own:
                continue
            if path := reference.get("trajectory_path"):
                subagents += self._referred(path, file, referrers)
            elif wanted and wanted not in self._embedded:
                raise SubmissionError(f"{file} lacks the sub-agent {wanted!r}")
        continued = document.get("continued_trajectory_ref")
        continuations = self._referred(continued, file, referrers) if continued else []
        return {
            **document,
            "subagent_trajectories": subagents,
            "continuations": continuations,
            "folder": self._below(file),
        }

    def _below(self, file: Path) -> str:
        return os.path.relpath(file.parent, self._folder)

    def _referred(self, path: str, file: Path, referrers: tuple[str, ...]) -> list[dict[str, Any]]:
        located = inside(self._folder, path, self._below(file))
        real = os.path.realpath(located)
        counted_already = real in self.seen and real not in referrers
        return [] if counted_already else [self.file(located, referrers)]


def _references(steps: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [
        reference
        for step in steps
        if isinstance(step.get("observation"), dict)
        for result in step["observation"].get("results") or ()
        for reference in result.get("subagent_trajectory_ref") or ()
    ]
