"""Verdicts on disk, one file each, named by everything that could change them."""

import hashlib
import json
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from pytest_rewardkit.sandbox.files import write_whole

FORMAT = 1


class _Stored(msgspec.Struct, kw_only=True):
    format: int = FORMAT


class Entry(_Stored, kw_only=True):
    reply: str = ""
    refusal: str | None = None
    split: bool = False  # the provider wanted this batch in halves
    listing: str | None = None  # the key of what the judge saw
    version: str | None = None  # of an agent's CLI


class Listing(_Stored, kw_only=True):
    """Stored once for all the verdicts on the same evidence."""

    evidence: list[dict[str, Any]]


Stored = TypeVar("Stored", Entry, Listing)


def key_of(*ingredients: object) -> str:
    return hashlib.sha256(json.dumps([FORMAT, *ingredients], sort_keys=True).encode()).hexdigest()


def _file(folder: Path, key: str) -> Path:
    return folder / key[:2] / f"{key}.json"


def at_endpoint(key: str, endpoint: dict[str, str]) -> str:
    return f"{key}-{key_of(endpoint)[:16]}" if endpoint else key


def at_only_endpoint(folder: Path, key: str) -> str:
    """For a replay without the provider's variables: the one answer, wherever it came from."""
    found = list(_file(folder, key).parent.glob(f"{key}*.json"))
    return found[0].stem if len(found) == 1 else key


def load(folder: Path, key: str, kind: type[Stored]) -> Stored | None:
    try:
        stored = msgspec.convert(json.loads(_file(folder, key).read_bytes()), kind)
    except (OSError, ValueError, msgspec.ValidationError):
        return None  # a damaged entry is a miss
    return stored if stored.format == FORMAT else None


def store(folder: Path, key: str, stored: Entry | Listing) -> None:
    write_whole(_file(folder, key), json.dumps(msgspec.structs.asdict(stored)).encode())
