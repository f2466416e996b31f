"""The validated options of one run."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec

from pytest_rewardkit.errors import ConfigError, suggest
from pytest_rewardkit.options import OPTIONS

Aggregation = Literal[
    "weighted-mean", "weighted-sum", "all-pass", "any-pass", "required-pass", "threshold"
]
AGGREGATIONS = get_args(Aggregation)
DEFAULT_OUT = Path("/logs/verifier/reward.json")
DEFAULT_TESTS = Path("/tests")
DEFAULT_WORKSPACE = Path("/app")
DEFAULT_TRAJECTORY = Path("/logs/agent/trajectory.json")

_Count = Annotated[int, msgspec.Meta(ge=0)]
_Seconds = Annotated[float, msgspec.Meta(gt=0, le=1e9)]
OPTION_BY_VARIABLE = {
    "REWARDKIT_JUDGE": "judge",
    "REWARDKIT_MODEL": "model",
    "REWARDKIT_REASONING_EFFORT": "effort",
}


class Settings(msgspec.Struct, kw_only=True, frozen=True):
    tests: Path = DEFAULT_TESTS
    out: Path | None = None
    workspace: Path = DEFAULT_WORKSPACE
    trajectory: Path = DEFAULT_TRAJECTORY
    aggregation: str | None = None
    only: str | None = None
    judge: str | None = None
    model: str | None = None
    effort: str | None = None
    judge_env: dict[str, str] = {}
    max_llm: _Count = 8
    max_agent: _Count = 2
    timeout: _Seconds | None = None
    deadline: _Seconds | None = None
    on_error: Literal["fail", "zero"] = "fail"
    on_raise: Literal["zero", "error"] = "zero"
    skipped: Literal["zero", "ignore"] = "zero"
    yolo: bool = False
    cache: Path | None = None
    replay: bool = False
    budget: Annotated[float, msgspec.Meta(ge=0)] | None = None
    max_calls: _Count | None = None
    html: Path | None = None

    # The rest is set for several trees, by regrade and by calibrate, and has no option.
    logs: Path | None = None  # the verifier's folder, if it is not that of `out`
    shared_limits: Path | None = None  # judges' limits and budget are counted in this folder
    repeat: int = 0
    perturbation: str | None = None
    gates: bool = True


def aggregation_named(name: str) -> str:
    mode = name.replace("_", "-")
    if mode not in AGGREGATIONS:
        raise ValueError(f"unknown aggregation {name!r}. {suggest(mode, AGGREGATIONS)}")
    return mode


def read_settings(given: Mapping[str, Any]) -> Settings:
    """Settings from option values as they were typed, keyed by option name."""
    types = {field.name: field.type for field in msgspec.structs.fields(Settings)}
    values: dict[str, Any] = {}
    for option in OPTIONS:
        value = given.get(option.name)
        if value in (None, "", []):
            continue
        try:
            if option.metavar == "PATH" and str(value).endswith("/"):
                raise ValueError(f"{value} is a folder; name a file in it")
            if option.metavar in ("PATH", "DIR"):
                values[option.name] = Path(os.path.abspath(value))
            elif option.name == "judge_env":
                values[option.name] = dict(map(_assignment, value))
            elif option.name == "aggregation":
                values[option.name] = aggregation_named(value)
            else:
                values[option.name] = msgspec.convert(value, types[option.name], strict=False)
        except (ValueError, msgspec.ValidationError) as error:
            raise ConfigError(f"{option.flag}={option.metavar}: {error}") from None
    environment = {**os.environ, **values.get("judge_env", {})}
    for variable, name in OPTION_BY_VARIABLE.items():
        values.setdefault(name, environment.get(variable) or None)
    settings = Settings(**values)
    if settings.replay and not settings.cache:
        raise ConfigError("--reward-replay needs --reward-cache=DIR")
    return settings


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ValueError("expected NAME=VALUE")  # not echoed: it may be a bare key
    return name, value
