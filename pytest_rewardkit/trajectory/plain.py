"""The run as plain dicts: `rewardkit.criteria._trajectory`."""

from collections.abc import Iterator
from typing import Any

from pytest_rewardkit.errors import SubmissionError
from pytest_rewardkit.sandbox import places
from pytest_rewardkit.sandbox.places import StrPath
from pytest_rewardkit.trajectory.model import NOT_TURNS
from pytest_rewardkit.trajectory.reader import read_both

__all__ = ["collect_tool_calls", "count_agent_turns", "load_trajectory"]


def load_trajectory(path: StrPath) -> dict[str, Any] | None:
    """The ATIF document with its sub-agents and continuations, or None if it is unusable."""
    try:
        return read_both(places.current().locate(path))[1]
    except SubmissionError:
        return None


def collect_tool_calls(data: dict[str, Any]) -> list[dict[str, Any]]:
    return [call for step in _steps(data) for call in step.get("tool_calls") or ()]


def count_agent_turns(data: dict[str, Any]) -> int:
    return sum(step.get("source") not in NOT_TURNS for step in _steps(data))


def _steps(data: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield from (step for step in data.get("steps") or () if not step.get("is_copied_context"))
    for key in ("subagent_trajectories", "continuations"):
        for other in data.get(key) or ():
            yield from _steps(other)
