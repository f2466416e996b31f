"""What a judge is asked, and who asks."""

import os
import re
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import force_setattr

from pytest_rewardkit.errors import ConfigError
from pytest_rewardkit.judges.scales import Binary, OutputFormat
from pytest_rewardkit.scoring.rules import Rule
from pytest_rewardkit.scoring.score import Score
from pytest_rewardkit.scoring.tables import Table

DEFAULT_MODEL = "anthropic/claude-opus-5-5"
GUARD = "guard"

Mode = Literal["batched", "individual"]
Guard = Literal["off", "flag", "penalize"]
Transport = Literal["stdio", "sse", "streamable-http", "http"]
Samples = Annotated[int, msgspec.Meta(ge=1, le=100)]
Texts = tuple[str, ...]
Seconds = Annotated[float, msgspec.Meta(gt=0, le=1e9)]


def slug(description: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", description[:40].lower()).strip("_")


def _normalize(struct: msgspec.Struct, **types: Any) -> None:
    """The Python API's callers pass lists and paths, and nothing has checked their values."""
    for name, kind in types.items():
        given = getattr(struct, name)
        if isinstance(given, list | tuple):
            given = list(map(plain_path, given))
        try:
            force_setattr(struct, name, msgspec.convert(plain_path(given), kind))
        except msgspec.ValidationError as error:
            raise ConfigError(f"{name}: {error}") from None


def plain_path(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


class Criterion(msgspec.Struct, kw_only=True, frozen=True):
    description: str
    output_format: OutputFormat = Binary()
    name: str | None = None
    id: str | None = None
    files: tuple[str, ...] = ()
    negate: bool = False
    optional: bool = False

    def __post_init__(self) -> None:
        _normalize(self, files=Texts)
        if self.name is None:
            force_setattr(self, "name", slug(self.description) or None)


class MCPServerConfig(Table, kw_only=True, frozen=True):
    name: str
    transport: Transport = "sse"
    url: str | None = None
    command: str | None = None
    args: tuple[str, ...] = ()
    allowed_tools: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _normalize(self, transport=Transport, args=Texts, allowed_tools=Texts)
        if self.transport == "http":
            force_setattr(self, "transport", "streamable-http")
        needed = "command" if self.transport == "stdio" else "url"
        if not getattr(self, needed):
            raise ConfigError(f'transport = "{self.transport}" needs {needed}')

    def allowed_tool_names(self) -> tuple[str, ...]:
        prefix = f"mcp__{self.name}"
        return tuple(f"{prefix}__{tool}" for tool in self.allowed_tools) or (prefix,)


class _Judge(msgspec.Struct, kw_only=True, frozen=True):
    timeout: float = 300
    files: tuple[str, ...] = ()
    reference: str | None = None
    atif_trajectory: str | None = None
    reasoning_effort: str | None = None
    mode: Mode = "batched"
    samples: int = 1
    guard: Guard = "off"

    def __post_init__(self) -> None:
        _normalize(self, mode=Mode, guard=Guard, samples=Samples, files=Texts)
        _normalize(self, reference=str | None, atif_trajectory=str | None)
        if not self.timeout > 0:
            raise ConfigError(f"timeout must be above 0, not {self.timeout}")


class LLMJudge(_Judge, kw_only=True, frozen=True):
    model: str = DEFAULT_MODEL
    reasoning_effort: str | None = "medium"


class JevJudge(_Judge, kw_only=True, frozen=True):
    model: str | None = None


class AgentJudge(_Judge, kw_only=True, frozen=True):
    agent: str = "claude-code"
    model: str | None = None
    version: str | None = None
    cwd: str | None = None
    isolated: bool = True
    mcp_servers: tuple[MCPServerConfig, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        _normalize(self, cwd=str | None, mcp_servers=tuple[MCPServerConfig, ...])


Judge = LLMJudge | AgentJudge | JevJudge


class Panel(msgspec.Struct, kw_only=True, frozen=True):
    """One judge file, ready to be asked. Every criterion has a name of its own."""

    file: str  # relative to the tree
    judge: Judge
    criteria: dict[str, Criterion]
    weights: dict[str, float]
    template: str | None = None
    rule: Rule = Rule()
    weight: float = 1.0
    lines: dict[str, int] = {}
    warnings: list[str] = []

    @property
    def kind(self) -> str:
        return {LLMJudge: "llm", AgentJudge: "agent", JevJudge: "jev"}[type(self.judge)]

    def planned(self, name: str) -> Score:
        criterion = self.criteria[name]
        return Score(
            name=name,
            weight=self.weights[name],
            description=criterion.description,
            id=criterion.id,
            negate=criterion.negate,
            optional=criterion.optional,
        )

    def only(self, names: list[str]) -> "Panel":
        chosen = set(names)
        criteria = {name: found for name, found in self.criteria.items() if name in chosen}
        return msgspec.structs.replace(self, criteria=criteria)


class Verdicts(msgspec.Struct, kw_only=True):
    """All that came of asking one panel."""

    scores: dict[str, Score]
    details: dict[str, Any] = {}  # the judge's fields in reward-details.json
    capped: bool = False  # by its guard
    error: str | None = None  # a grader error that belongs to no one criterion
