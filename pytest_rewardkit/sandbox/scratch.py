"""Temporary folders, which go away whatever graded code has left in them."""

import contextlib
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from pytest_rewardkit.sandbox import places

TEMPORARY = (Path("/tmp"), Path("/var/tmp"), Path("/dev/shm"))


@contextlib.contextmanager
def run_folder() -> Iterator[Path]:
    """For `Places.scratch`. It takes along the folders of processes that were killed."""
    with _temporary(None) as folder:
        _for_workers(folder)  # before graded code can take the name
        try:
            yield folder
        finally:
            discard(_for_workers(folder))


def scratch_directory(*, for_workers: bool = False) -> contextlib.AbstractContextManager[Path]:
    """`for_workers`: beside the run's own folder, which must stay closed to other users."""
    if parent := places.current().scratch:
        parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # a command may have emptied /tmp
    return _temporary(_for_workers(parent) if parent and for_workers else parent)


def _for_workers(run: Path) -> Path:
    (folder := Path(f"{run}-workers")).mkdir(mode=0o711, exist_ok=True)
    return folder


@contextlib.contextmanager
def _temporary(parent: Path | None) -> Iterator[Path]:
    directory = Path(tempfile.mkdtemp(prefix="rewardkit-", dir=parent)).resolve()
    try:
        yield directory
    finally:
        discard(directory)


def discard(directory: Path) -> None:
    try:
        shutil.rmtree(directory)
    except (OSError, RecursionError):  # closed, or nested deeper than Python can go
        if directory.is_dir() and not directory.is_symlink():
            for command in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
                subprocess.run([*command, directory], stderr=subprocess.DEVNULL, check=False)
