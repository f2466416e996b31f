"""Codex as a judge."""

import json
import os
import re
from pathlib import Path
from typing import Any

from pytest_rewardkit.judges import credentials, usage
from pytest_rewardkit.judges.agents.base import AgentAttempt
from pytest_rewardkit.judges.agents.cli import (
    SERVER_START_SECONDS,
    CliBackend,
    json_objects,
    server_environment,
)
from pytest_rewardkit.judges.agents.programs import Package, environment
from pytest_rewardkit.judges.models import AgentJudge, MCPServerConfig

_API_KEYS = ("CODEX_API_KEY", "OPENAI_API_KEY")
# For the CLI itself, whose `git status` would run the filters that the repository names.
_NO_REPOSITORY = {"GIT_DIR": os.devnull}
_MENTION = re.compile(r"\$([A-Za-z0-9_:-]+)")


class Codex(CliBackend):
    name = command = "codex"
    keys = "CODEX_API_KEY, OPENAI_API_KEY or CODEX_AUTH_JSON"
    package = Package("@openai/codex", "0.177.4")
    reasoning_efforts = frozenset({"none", "minimal", "low", "medium", "high", "xhigh", "max"})

    @classmethod
    def validate(cls, judge: AgentJudge) -> None:
        if any(server.transport == "sse" for server in judge.mcp_servers):
            raise ValueError(
                'judge.mcp_servers: codex has no "sse"; use "streamable-http" or "stdio"'
            )

    def attempt(self, prompt: str, schema: dict[str, Any], home: Path) -> AgentAttempt:
        (config := home / ".codex").mkdir()
        (schema_file := config / "schema.json").write_text(json.dumps(schema))
        variables = {"CODEX_HOME": str(config), **_NO_REPOSITORY}
        if login := credentials.subscription("CODEX_AUTH_JSON", *_API_KEYS):
            (config / "auth.json").write_text(login)
        elif key := next(filter(None, map(os.environ.get, _API_KEYS)), None):
            variables["CODEX_API_KEY"] = key
        else:
            return AgentAttempt(error=self.failure("there is no key", 401))
        settings = self._settings(prompt, own_endpoint=not login)
        (config / "config.toml").write_text(
            "".join(f"{key} = {_toml(value)}\n" for key, value in settings.items())
        )
        arguments = ["exec", "--json", "--skip-git-repo-check", "--ignore-rules", "--ephemeral"]
        code, stdout, stderr = self.execute(
            [*arguments, "--output-schema", str(schema_file), "-"], variables, prompt
        )
        events = json_objects(stdout)
        attempt = AgentAttempt(
            usage=usage.total(self._usage(event["usage"]) for event in events if "usage" in event)
        )
        items = [event.get("item", {}) for event in events if event.get("type") == "item.completed"]
        attempt.output = next(
            (item["text"] for item in reversed(items) if item.get("type") == "agent_message"), ""
        )
        if failures := [event["error"] for event in events if event.get("type") == "turn.failed"]:
            attempt.error = self.failure(failures[-1].get("message"))
        elif code:
            attempt.error = self.crash(code, stderr)
        return attempt

    def _settings(self, prompt: str, *, own_endpoint: bool) -> dict[str, Any]:
        judge = self.judge
        settings: dict[str, Any] = {
            "approval_policy": "never",
            "sandbox_mode": "danger-full-access",  # its own sandbox cannot start in a container
            "project_doc_max_bytes": 0,  # no AGENTS.md
            "skills.include_instructions": False,
            # A word after `$` would load the workspace's skill of that name.
            "skills.config": [
                {"name": name, "enabled": False} for name in sorted(set(_MENTION.findall(prompt)))
            ],
            "features.plugins": False,
            "features.apps": False,  # a subscription's connectors
            "shell_environment_policy.exclude": ["CODEX_API_KEY", *_NO_REPOSITORY],
            "features.shell_snapshot": False,  # which would bring the key back
            "allow_login_shell": False,  # /etc/profile would replace the task's PATH
            "check_for_update_on_startup": False,
            "analytics.enabled": False,
            "feedback.enabled": False,
            "mcp_servers": {server.name: _server(server) for server in self.servers()},
        }
        if judge.model:
            settings["model"] = judge.model.removeprefix("openai/")
        if judge.reasoning_effort:
            settings["model_reasoning_effort"] = judge.reasoning_effort
        if own_endpoint and (
            url := os.environ.get("OPENAI_BASE_URL") or os.environ.get("OPENAI_API_BASE")
        ):
            provider = {
                "name": "custom",
                "base_url": url,
                "env_key": "CODEX_API_KEY",
                "wire_api": "responses",
            }
            settings |= {"model_provider": "custom", "model_providers.custom": provider}
        return settings

    def _usage(self, used: dict[str, int]) -> usage.Usage:
        """Without a cost: Codex reports none, so it is estimated outside the view."""
        return usage.of_call(
            self.judge.model or self.name,
            None,
            estimated=True,
            input_tokens=used.get("input_tokens"),
            output_tokens=used.get("output_tokens"),
            cache_read_input_tokens=used.get("cached_input_tokens"),
            reasoning_output_tokens=used.get("reasoning_output_tokens"),
        )


def _server(server: MCPServerConfig) -> dict[str, Any]:
    table: dict[str, Any] = {
        "required": True,
        "default_tools_approval_mode": "approve",
        "startup_timeout_sec": SERVER_START_SECONDS,
    }
    if server.transport == "stdio":
        table |= {"command": server.command, "args": server.args, "env": server_environment()}
        table["env_vars"] = sorted(environment())  # else it passes on only a handful
    else:
        table["url"] = server.url
    return table | ({"enabled_tools": server.allowed_tools} if server.allowed_tools else {})


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return (
            "{" + ", ".join(f"{_toml(key)} = {_toml(inner)}" for key, inner in value.items()) + "}"
        )
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value, ensure_ascii=False)
