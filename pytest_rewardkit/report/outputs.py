"""The files of one run. Old ones go first; new ones come last, the reward after all others."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from pytest_rewardkit.errors import GraderError
from pytest_rewardkit.judges.credentials import redact
from pytest_rewardkit.sandbox.files import remove, write_whole
from pytest_rewardkit.scoring.plan import REWARD

RUN_FORMAT = 1
DETAILS_FILE, RUN_FILE = "reward-details.json", "reward-run.json"
_HARBOR_READS = ("reward.json", "reward.txt")


def files_beside(out: Path) -> list[Path]:
    return [out, *(out.with_name(name) for name in (*_HARBOR_READS, DETAILS_FILE, RUN_FILE))]


def clear(out: Path) -> None:
    for path in files_beside(out):
        if path.is_dir() and not path.is_symlink() and path.suffix not in (".json", ".txt"):
            raise GraderError(
                f"{path} is a directory; the reward needs a file, such as {path / 'reward.json'}"
            )
        try:
            remove(path)
        except OSError as error:
            raise GraderError(f"cannot remove the old {path}: {error.strerror}") from None


def as_json(document: object, secrets: Iterable[str] = ()) -> bytes:
    text = redact(json.dumps(document, ensure_ascii=False, allow_nan=False), secrets)
    return msgspec.json.format(text.encode(errors="replace"), indent=2) + b"\n"


def one_number(rewards: Mapping[str, float]) -> float:
    if REWARD not in rewards and len(rewards) != 1:
        raise GraderError(
            f"a .txt holds one number, and the keys are {', '.join(rewards)}. "
            f'Choose one with --reward-only, or declare a [[reward]] with name = "{REWARD}"'
        )
    return rewards[REWARD] if REWARD in rewards else next(iter(rewards.values()))


def publish(
    out: Path,
    rewards: Mapping[str, float] | None,
    details: Mapping[str, Any],
    run: Mapping[str, Any],
    secrets: Iterable[str] = (),
) -> None:
    clear(out)  # again: the submission's code has run since
    try:
        write_whole(out.with_name(DETAILS_FILE), as_json(details, secrets))
        write_whole(out.with_name(RUN_FILE), as_json({"format": RUN_FORMAT, **run}, secrets))
        if rewards is not None:
            text = (
                f"{one_number(rewards):.15g}\n".encode()
                if out.suffix == ".txt"
                else as_json(rewards)
            )
            write_whole(out, text)
    except OSError as error:
        raise GraderError(f"cannot write to {out.parent}: {error}") from None
