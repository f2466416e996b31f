"""Agent backends by name."""

import importlib
from typing import TYPE_CHECKING

from pytest_rewardkit.errors import ConfigError, suggest

if TYPE_CHECKING:
    from pytest_rewardkit.judges.agents.base import AgentBackend

_BUILT_IN = {"claude-code": "claude:ClaudeCode", "codex": "codex:Codex", "fx": "fx:Fx"}
registered: dict[str, type["AgentBackend"]] = {}


def register_agent(cls: type["AgentBackend"]) -> type["AgentBackend"]:
    """Make `judge = "<cls.name>"` mean this backend. Call it in a conftest or a check file."""
    registered[cls.name] = cls
    return cls


def names() -> set[str]:
    return {*_BUILT_IN, *registered}


def backend(name: str) -> type["AgentBackend"]:
    if name in registered:
        return registered[name]
    if name not in _BUILT_IN:
        raise ConfigError(f"there is no agent {name!r}. {suggest(name, names())}")
    module, _, attribute = _BUILT_IN[name].partition(":")
    found: type[AgentBackend] = getattr(
        importlib.import_module(f"{__package__}.{module}"), attribute
    )
    return found
