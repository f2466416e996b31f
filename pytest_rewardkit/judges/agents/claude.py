"""Claude Code as a judge."""

import json
import os
from pathlib import Path
from typing import Any

from pytest_rewardkit.judges import credentials, usage
from pytest_rewardkit.judges.agents.base import AgentAttempt
from pytest_rewardkit.judges.agents.cli import CliBackend, json_objects, server_environment
from pytest_rewardkit.judges.models import MCPServerConfig

_TOOLS = ("Read", "Grep", "Glob", "Bash")
_API_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
_TOKEN = "CLAUDE_CODE_OAUTH_TOKEN"
_QUIET = (
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "CLAUDE_CODE_DISABLE_ATTACHMENTS",  # or `@name` in a criterion inlines that file
    "CLAUDE_CODE_DISABLE_GIT_INSTRUCTIONS",  # or commit messages reach the system prompt
    "DISABLE_TELEMETRY",
    "DISABLE_AUTOUPDATER",
    "DISABLE_ERROR_REPORTING",
)


class ClaudeCode(CliBackend):
    name = "claude-code"
    command = "claude"
    keys = f"ANTHROPIC_API_KEY or {_TOKEN}"
    package = "@anthropic-ai/claude-code"
    default_version = "2.1.358"
    install_script = "install.cjs"
    reasoning_efforts = frozenset({"low", "medium", "high", "xhigh", "max"})

    def attempt(self, prompt: str, schema: dict[str, Any], home: Path) -> AgentAttempt:
        code, stdout, stderr = self.execute(
            self._arguments(schema), home, self._environment(home), prompt
        )
        result = next(reversed(json_objects(stdout)), None)
        if result is None:
            return AgentAttempt(error=self.failure(stderr or stdout or f"exit code {code}"))
        attempt = AgentAttempt(usage=_usage(result))
        if result.get("structured_output") is not None:
            attempt.output = json.dumps(result["structured_output"], ensure_ascii=False)
        elif (
            result.get("is_error")
            and result.get("subtype") != "error_max_structured_output_retries"
        ):
            said = result.get("result") or result.get("errors") or result.get("subtype")
            attempt.error = self.failure(said, result.get("api_error_status"))
        return attempt

    def _arguments(self, schema: dict[str, Any]) -> list[str]:
        judge = self.judge
        allowed = [
            *_TOOLS,
            *(name for server in judge.mcp_servers for name in server.allowed_tool_names()),
        ]
        servers = {server.name: _server(server) for server in judge.mcp_servers}
        options = {
            "--output-format": "json",
            "--json-schema": json.dumps(schema),
            "--setting-sources": "",  # no CLAUDE.md, hooks or base URL from the workspace
            "--permission-mode": "dontAsk",
            "--tools": ",".join(_TOOLS),
            "--allowedTools": ",".join(allowed),
            "--mcp-config": json.dumps({"mcpServers": servers}),
            "--model": judge.model and judge.model.removeprefix("anthropic/"),
            "--effort": judge.reasoning_effort,
            "--max-budget-usd": None if self.budget is None else f"{self.budget:.6f}",
        }
        switches = [
            "-p",
            "--strict-mcp-config",
            "--disable-slash-commands",
            "--no-session-persistence",
        ]
        return switches + [
            word for flag, value in options.items() if value is not None for word in (flag, value)
        ]

    def _environment(self, home: Path) -> dict[str, str]:
        token = credentials.subscription(_TOKEN, *_API_KEYS)
        keys = (
            {_TOKEN: token}
            if token
            else {key: os.environ[key] for key in _API_KEYS if key in os.environ}
        )
        # Its shell reads this before each command.
        hidden = {*_API_KEYS, _TOKEN, *credentials.variables([self.name])}
        (prelude := home / "prelude.sh").write_text(f"unset {' '.join(sorted(hidden))}\n")
        return {
            **dict.fromkeys(_QUIET, "1"),
            # Left alone, it goes on retrying a 401 for minutes.
            "CLAUDE_CODE_MAX_RETRIES": os.environ.get("CLAUDE_CODE_MAX_RETRIES", "4"),
            "CLAUDE_CONFIG_DIR": str(home / ".claude"),
            "CLAUDE_ENV_FILE": str(prelude),
            **keys,
        }


def _server(server: MCPServerConfig) -> dict[str, Any]:
    if server.transport == "stdio":
        return {"command": server.command, "args": server.args, "env": server_environment()}
    return {"type": "sse" if server.transport == "sse" else "http", "url": server.url}


def _usage(result: dict[str, Any]) -> usage.Usage:
    calls = []
    for model, used in (result.get("modelUsage") or {}).items():
        read, written = used.get("cacheReadInputTokens", 0), used.get("cacheCreationInputTokens", 0)
        calls.append(
            usage.of_call(
                model,
                used.get("costUSD"),
                estimated=False,
                input_tokens=used.get("inputTokens", 0) + read + written,
                output_tokens=used.get("outputTokens"),
                cache_read_input_tokens=read,
                cache_creation_input_tokens=written,
            )
        )
    return usage.total(calls)
