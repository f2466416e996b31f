"""The folder that one regrade or calibration writes to."""

import contextlib
import fcntl
from collections.abc import Iterator
from pathlib import Path

from pytest_rewardkit.errors import ConfigError
from pytest_rewardkit.sandbox.files import locked


@contextlib.contextmanager
def held(folder: Path, kind: str, main_file: str) -> Iterator[None]:
    """Files in it are replaced, so it must be empty or an earlier run's of this kind."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = folder / f".{kind}.lock"
    if not (lock.exists() or (folder / main_file).exists()) and any(folder.glob("[!.]*")):
        raise ConfigError(f"{folder} is neither empty nor the folder of a {kind}")
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(locked(lock, fcntl.LOCK_EX | fcntl.LOCK_NB))
        except BlockingIOError:
            raise ConfigError(f"another {kind} is writing to {folder}") from None
        yield
