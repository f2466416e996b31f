"""Read and validate a judge file."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import replace

from pytest_rewardkit.errors import ConfigError, SubmissionError, require_extra, suggest
from pytest_rewardkit.judges import formats
from pytest_rewardkit.judges.agents import registry
from pytest_rewardkit.judges.models import (
    DEFAULT_MODEL,
    GUARD,
    AgentJudge,
    Criterion,
    Guard,
    JevJudge,
    Judge,
    LLMJudge,
    MCPServerConfig,
    Mode,
    Panel,
    Samples,
    Seconds,
    slug,
)
from pytest_rewardkit.judges.scales import Binary, Likert, Numeric, OutputFormat, Rubric
from pytest_rewardkit.sandbox import places
from pytest_rewardkit.sandbox.places import decode
from pytest_rewardkit.scoring.rules import Rule
from pytest_rewardkit.scoring.tables import Table, convert, require_finite
from pytest_rewardkit.settings import Settings

LLM_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_MAX_TEMPLATE_BYTES = 16 << 20
_SCALE_OF_KEY = {"points": "likert", "min": "numeric", "max": "numeric", "levels": "rubric"}
_AGENT_KEYS = ("version", "isolated", "cwd", "mcp_servers")


class JudgeTable(Table, kw_only=True, frozen=True):
    judge: str = DEFAULT_MODEL
    model: str | None = None
    version: str | None = None
    files: tuple[str, ...] = ()
    reference: str | None = None
    atif_trajectory: str | None = None
    mode: Mode = "batched"
    timeout: Seconds = 300
    reasoning_effort: str | None = None
    samples: Samples = 1
    guard: Guard = "off"
    prompt_template: str | None = None
    weight: float = 1.0
    isolated: bool | None = None
    cwd: str | None = None
    mcp_servers: tuple[MCPServerConfig, ...] = ()

    def __post_init__(self) -> None:
        require_finite(weight=self.weight)


class CriterionTable(Table, kw_only=True, frozen=True):
    description: str
    type: Literal["binary", "likert", "numeric", "rubric"] = "binary"
    name: str | None = None
    id: str | None = None
    points: int | None = None
    min: float | None = None
    max: float | None = None
    levels: tuple[str, ...] | None = None
    weight: float = 1.0
    files: tuple[str, ...] = ()
    negate: bool | None = None
    optional: bool | None = None
    annotations: dict[str, Any] = {}

    def __post_init__(self) -> None:
        require_finite(weight=self.weight)
        if not (self.description or self.name):
            raise ValueError("description is empty")
        self._scale()

    def _scale(self) -> OutputFormat:
        given = {key: getattr(self, key) for key in _SCALE_OF_KEY if getattr(self, key) is not None}
        for key in given:
            if _SCALE_OF_KEY[key] != self.type:
                raise ValueError(f'{key} has no effect without type = "{_SCALE_OF_KEY[key]}"')
        if self.type == "rubric":
            return Rubric(levels=self.levels or ())
        scales: dict[str, Any] = {"binary": Binary, "likert": Likert, "numeric": Numeric}
        scale: OutputFormat = scales[self.type](**given)
        return scale

    def criterion(self) -> Criterion:
        return Criterion(
            description=self.description,
            output_format=self._scale(),
            name=self.name,
            id=self.id,
            files=self.files,
            negate=self._says("type", "negative") if self.negate is None else self.negate,
            optional=self._says("importance", "optional")
            if self.optional is None
            else self.optional,
        )

    def _says(self, key: str, word: str) -> bool:
        text = str(self.annotations.get(key, "")).lower()
        return word in text and not re.search(rf"(?<![a-z])(non|not)[\W_]*{word}", text)


class JudgeFile(Table, kw_only=True, frozen=True):
    judge: JudgeTable = JudgeTable()
    criterion: Annotated[list[CriterionTable], msgspec.Meta(min_length=1)]
    scoring: Rule = Rule()


def read_panel(file: str, table: dict[str, Any], settings: Settings, text: str = "") -> Panel:
    """`file` is relative to the tree; `text` is its source, for line numbers."""
    if isinstance(given := table.get("judge"), dict):
        renamed = {key.replace("atif-", "atif_"): value for key, value in given.items()}
        table = {**table, "judge": renamed}
    parsed = convert(table, JudgeFile, file)
    folder = (places.current().tree / file).parent
    try:
        judge = _judge(parsed.judge, settings, folder)
        criteria = named(
            [entry.criterion() for entry in parsed.criterion],
            [entry.name for entry in parsed.criterion if entry.name],
            guarded=judge.guard != "off",
        )
        starts = (
            n
            for n, line in enumerate(text.split("\n"), 1)
            if re.match(r"\s*\[\[\s*criterion", line)
        )
        panel = Panel(
            file=file,
            judge=judge,
            criteria=criteria,
            weights={
                name: entry.weight for name, entry in zip(criteria, parsed.criterion, strict=True)
            },
            template=_template(parsed.judge.prompt_template, folder),
            rule=parsed.scoring,
            weight=parsed.judge.weight,
            lines=dict(zip(criteria, starts, strict=False)),
            warnings=_idle_settings(parsed, judge, settings),
        )
        validate(panel)
    except ValueError as error:
        raise ConfigError(f"{file}: {error}") from None
    return panel


def named(criteria: list[Criterion], explicit: list[str], *, guarded: bool) -> dict[str, Criterion]:
    """By name. One that the author did not choose is made unique."""
    taken, chosen = {GUARD} if guarded else set(), set(explicit)
    for name in explicit:
        if name in taken:
            cause = "is reserved for the guard" if guarded and name == GUARD else "is used twice"
            raise ValueError(f"criterion: the name {name!r} {cause}")
        taken.add(name)
    # Of those with an explicit name's spelling, the one that is not named after its text has it.
    holders = {
        found.name: position
        for position, found in sorted(
            enumerate(criteria, 1), key=lambda pair: pair[1].name != slug(pair[1].description)
        )
        if found.name in chosen
    }
    copies: dict[str, int] = {}
    result = {}
    for position, criterion in enumerate(criteria, 1):
        name = base = criterion.name or f"criterion_{position - 1}"
        while name in taken and holders.get(name) != position:
            copies[base] = copies.get(base, 1) + 1
            name = f"{base}_{copies[base]}"
        taken.add(name)
        result[name] = replace(criterion, name=name)
    return result


def _judge(table: JudgeTable, settings: Settings, folder: Path) -> Judge:
    name, model = settings.judge or table.judge, settings.model or table.model
    effort = settings.effort or table.reasoning_effort
    common: dict[str, Any] = {
        key: getattr(table, key)
        for key in ("timeout", "files", "atif_trajectory", "mode", "samples", "guard")
    }
    if table.reference:
        common["reference"] = str(places.current().locate(table.reference, base=folder))
    if name == "jev":
        own_effort = table.reasoning_effort if table.judge == name else None
        return JevJudge(model=model, reasoning_effort=own_effort, **common)
    if name in registry.names():
        return AgentJudge(
            agent=name,
            model=model,
            version=table.version if name == table.judge else None,
            reasoning_effort=effort,
            cwd=table.cwd,
            isolated=table.isolated is not False,
            mcp_servers=table.mcp_servers,
            **common,
        )
    return LLMJudge(model=name, reasoning_effort=effort or "medium", **common)


def _template(path: str | None, folder: Path) -> str | None:
    if path is None:
        return None
    if not path.endswith((".txt", ".md")):
        raise ValueError(f"judge.prompt_template: {path} must be a .txt or .md file")
    here = places.current()
    located = here.locate(path, base=folder)
    try:
        text = decode(here.read(located, _MAX_TEMPLATE_BYTES))
    except SubmissionError as error:
        raise ValueError(f"judge.prompt_template: {error}") from None
    if "{criteria}" not in text:
        raise ValueError(f"judge.prompt_template: {path} must hold {{criteria}}")
    return text


def _idle_settings(parsed: JudgeFile, judge: Judge, settings: Settings) -> list[str]:
    warnings = []
    if not settings.judge and not isinstance(judge, AgentJudge):
        keys = (*_AGENT_KEYS, "model") if isinstance(judge, LLMJudge) else _AGENT_KEYS
        idle = [key for key in keys if getattr(parsed.judge, key) not in (None, ())]
        warnings += [f"judge.{key} has no effect with this judge" for key in idle]
    any_files = judge.files or any(entry.files for entry in parsed.criterion)
    if not (any_files or judge.atif_trajectory or isinstance(judge, AgentJudge)):
        warnings.append("the judge has neither files nor a trajectory, so it sees no submission")
    return warnings


def validate(panel: Panel) -> None:
    """Refuse what cannot work, before anything is paid for."""
    judge, criteria = panel.judge, panel.criteria.values()
    if judge.mode == "batched" and any(criterion.files for criterion in criteria):
        raise ValueError('criterion.files needs mode = "individual" in [judge]')
    here = places.current()
    files = [*judge.files, *(path for criterion in criteria for path in criterion.files)]
    for path in files:
        located = here.locate(path)
        if here.in_tree(located) and not formats.is_glob(path) and not located.exists():
            raise ValueError(f"judge.files: {located} is not in the tests tree")
    if judge.reference is not None and not os.path.exists(judge.reference):
        raise ValueError(f"judge.reference: {judge.reference} does not exist")
    if isinstance(judge, AgentJudge):
        backend = registry.backend(judge.agent)
        _check_effort(judge, backend.reasoning_efforts)
        backend.validate(judge)
        return
    if any(formats.needs_converter(path) for path in [*files, judge.reference or ""]):
        require_extra("markitdown", "documents", "judge.files: reading documents")
    if isinstance(judge, JevJudge):
        _validate_jev(panel, files)
    else:
        _check_effort(judge, LLM_EFFORTS)


def _check_effort(judge: Judge, valid: Iterable[str]) -> None:
    if (effort := judge.reasoning_effort) and effort not in valid:
        raise ValueError(
            f"judge.reasoning_effort: unknown value {effort!r}. {suggest(effort, valid)}"
        )


def _validate_jev(panel: Panel, files: list[str]) -> None:
    require_extra("typesafe_sdk", "jev", 'judge = "jev"')
    judge = panel.judge
    refused = {
        "an image in files": any(map(formats.is_image, [*files, judge.reference or ""])),
        "atif-trajectory": judge.atif_trajectory,
        "prompt_template": panel.template,
        "guard": judge.guard != "off",
        "reasoning_effort": judge.reasoning_effort,
        "a likert or numeric criterion": any(
            not isinstance(found.output_format, Binary | Rubric)
            for found in panel.criteria.values()
        ),
    }
    for what, given in refused.items():
        if given:
            raise ValueError(f'judge = "jev" cannot take {what}')
