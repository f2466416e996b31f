"""Verdicts on disk, one file each, named by everything that could change them."""

import hashlib
import json
from pathlib import Path
from typing import Any

import msgspec

from pytest_rewardkit.errors import GraderError
from pytest_rewardkit.sandbox.files import write_whole

FORMAT = 1


class Entry(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    reply: str = ""
    refusal: str | None = None
    split: bool = False  # the provider wanted this batch in halves
    evidence: list[dict[str, Any]] = []
    version: str | None = None  # of an agent's CLI


def key_of(*ingredients: object) -> str:
    return hashlib.sha256(json.dumps([FORMAT, *ingredients], sort_keys=True).encode()).hexdigest()


def _file(folder: Path, key: str) -> Path:
    return folder / key[:2] / f"{key}.json"


def load(folder: Path, key: str) -> Entry | None:
    try:
        entry = msgspec.convert(json.loads(_file(folder, key).read_bytes()), Entry)
    except (OSError, ValueError, msgspec.ValidationError):
        return None  # a damaged entry is a miss
    return entry if entry.format == FORMAT else None


def store(folder: Path, key: str, entry: Entry) -> None:
    try:
        write_whole(_file(folder, key), json.dumps(msgspec.structs.asdict(entry)).encode())
    except OSError as error:
        raise GraderError(f"cannot write to the cache {folder}: {error}") from None
