"""Built-ins on the agent's trajectory, sub-agents and continuations included."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple, Unpack

from pytest_rewardkit.criteria.builtin import Result, add, fails, require, show
from pytest_rewardkit.criteria.registry import Check, CheckOptions
from pytest_rewardkit.errors import ConfigError
from pytest_rewardkit.sandbox import places
from pytest_rewardkit.sandbox.places import Stamp, StrPath
from pytest_rewardkit.settings import DEFAULT_TRAJECTORY


class _Tally(NamedTuple):
    calls: Counter[str]
    turns: int
    stamps: dict[str, Stamp]  # of the files that were counted


_tallies: dict[Path, _Tally] = {}  # by real path: a long run is parsed once for all its checks


def trajectory_tool_used(
    tool_name: str,
    min_count: int = 1,
    path: StrPath = DEFAULT_TRAJECTORY,
    **options: Unpack[CheckOptions],
) -> Check:
    """The agent called the tool at least `min_count` times."""
    require(kind := "trajectory_tool_used", str, tool_name=tool_name)
    require(kind, int, min_count=min_count)

    def run() -> Result:
        calls = _tally(path).calls
        return calls[tool_name] >= min_count or fails(
            f"{tool_name} has {calls[tool_name]} calls, not {min_count}; all: {show(dict(calls))}"
        )

    return add(kind, tool_name, f"{tool_name} is called at least {min_count} times", run, options)


def trajectory_tool_not_used(
    tool_name: str, path: StrPath = DEFAULT_TRAJECTORY, **options: Unpack[CheckOptions]
) -> Check:
    """The agent never called the tool. Without a trajectory the score is missing."""
    require(kind := "trajectory_tool_not_used", str, tool_name=tool_name)

    def run() -> Result:
        count = _tally(path).calls[tool_name]
        return not count or fails(f"{tool_name} has {count} calls")

    return add(kind, tool_name, f"{tool_name} is never called", run, options)


def trajectory_turn_count(
    max_turns: int, path: StrPath = DEFAULT_TRAJECTORY, **options: Unpack[CheckOptions]
) -> Check:
    """1 up to `max_turns` agent steps, falling in a line to 0 at twice that."""
    require(kind := "trajectory_turn_count", (int, float), max_turns=max_turns)
    if max_turns <= 0:
        raise ConfigError(f"{kind}(): max_turns must be above 0")

    def run() -> Result:
        turns = _tally(path).turns
        value = min(1.0, max(0.0, (2 * max_turns - turns) / max_turns))
        return fails(f"the agent took {turns} turns, for a limit of {max_turns}", value)

    return add(kind, max_turns, f"at most {max_turns} turns", run, options)


def _tally(path: StrPath) -> _Tally:
    from pytest_rewardkit.trajectory import reader

    located = places.current().locate(path)
    real = places.current().follow(located)
    known = _tallies.get(real)
    if not (known and all(stamp.still_holds(file) for file, stamp in known.stamps.items())):
        run, files = reader.read_with_files(located)
        calls = Counter(call.function_name for call in run.tool_calls)
        _tallies[real] = _Tally(calls, run.turns, {file: Stamp.of(file) for file in files})
    return _tallies[real]
