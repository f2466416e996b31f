"""Find the root of the tests tree from pytest's arguments. Cheap: it runs in every pytest."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path


def common_directory(arguments: Sequence[str], base: Path) -> Path:
    paths = [os.path.normpath(base / argument.partition("::")[0]) for argument in arguments]
    existing = [path for path in paths if os.path.exists(path)] or [str(base)]
    common = Path(os.path.commonpath(existing))
    return common if common.is_dir() else common.parent


def upward(start: Path, workspace: Path) -> Iterator[Path]:
    """`start`, then the directories above it that could still be the author's."""
    yield start
    for below, directory in zip((start, *start.parents), start.parents, strict=False):
        if (below / "test.sh").exists() or is_exposed(directory, workspace):
            return
        yield directory


def is_exposed(directory: Path, workspace: Path) -> bool:
    """Whether the graded agent may well have put a file here."""
    sticky = directory.stat().st_mode & 0o1000
    return bool(sticky) or directory == directory.parent or workspace.is_relative_to(directory)


def find_root(start: Path, workspace: Path) -> Path:
    """The highest directory with a reward.toml or with shared criteria."""
    for directory in reversed(list(upward(start, workspace))[1:]):
        sources = (file.read_bytes() for file in directory.glob("*.py") if file.is_file())
        if (directory / "reward.toml").exists() or any(
            b"rewardkit" in source and b"shared=True" in source for source in sources
        ):
            return directory
    return start
