"""Copy the files that a `Worker` is given into its directory."""

import errno
import shutil
from pathlib import Path

from pytest_rewardkit.errors import GraderError, SubmissionError
from pytest_rewardkit.sandbox import places
from pytest_rewardkit.sandbox.places import NotThere

MAX_INPUT_BYTES = 2 << 30


def copy_all(files: list[str], home: Path) -> None:
    """Raises GraderError for a fault of the tree or the machine, and else SubmissionError."""
    here = places.current()
    named: dict[str, Path] = {}
    size = 0
    for located in map(here.locate, files):
        ours = here.in_tree(located)
        if (other := named.get(located.name)) == located:
            continue
        if other:
            # An author may have listed the workspace, whose names the submission chose.
            fault = GraderError if ours and here.in_tree(other) else SubmissionError
            raise fault(f"{other} and {located} have the same name")
        named[located.name] = located
        try:
            size += _copy(located, home / located.name, MAX_INPUT_BYTES - size)
        except (SubmissionError, OSError, RecursionError) as error:
            ours = ours and isinstance(error, NotThere | OSError)
            ours = ours or getattr(error, "errno", None) == errno.ENOSPC
            raise (GraderError if ours else SubmissionError)(str(error)) from None


def _copy(located: Path, target: Path, room: int) -> int:
    """Gives the bytes copied."""
    here = places.current()
    if not (real := here.follow(located)).is_dir():
        if (size := here.regular_file(located).stat().st_size) > room:
            limit = f"{MAX_INPUT_BYTES >> 30} GiB"
            raise SubmissionError(f"with {located}, the files are past the limit of {limit}")
        shutil.copy(real, target)
        return size
    target.mkdir()
    size = 0
    for child in real.iterdir():
        if child.is_symlink():  # the worker follows it with its own rights
            (target / child.name).symlink_to(child.readlink())
        else:
            size += _copy(located / child.name, target / child.name, room - size)
    return size
