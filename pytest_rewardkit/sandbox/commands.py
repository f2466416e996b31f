"""The environment of a command that runs the submission's code."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from pytest_rewardkit.options import NESTED_VARIABLE
from pytest_rewardkit.sandbox import places


def task_path() -> str:
    """PATH as the task has it: uvx and pipx put the grader's own environment in front."""
    entries = os.environ.get("PATH", os.defpath).split(os.pathsep)
    prefix = Path(sys.prefix)
    tool_install = (prefix / "uv-receipt.toml").exists() or (prefix / "pipx_metadata.json").exists()
    if tool_install or any((parent / "CACHEDIR.TAG").exists() for parent in prefix.parents):
        own = (prefix / "bin").resolve()
        entries.sort(key=lambda entry: Path(entry).resolve() == own)
    return os.pathsep.join(entries)


def task_environment(extra: Mapping[str, str] | None) -> dict[str, str]:
    hidden = places.current().hidden_variables | {"PYTEST_CURRENT_TEST"}
    inherited = {name: value for name, value in os.environ.items() if name not in hidden}
    return {**inherited, "PATH": task_path(), NESTED_VARIABLE: "1", **(extra or {})}
