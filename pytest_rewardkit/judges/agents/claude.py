"""Claude Code as a judge."""

import json
import os
from pathlib import Path
from typing import Any

from pytest_rewardkit.errors import SubmissionError
from pytest_rewardkit.judges import credentials, usage
from pytest_rewardkit.judges.agents.base import AgentAttempt
from pytest_rewardkit.judges.agents.cli import (
    SERVER_START_SECONDS,
    CliBackend,
    json_objects,
    server_environment,
)
from pytest_rewardkit.judges.agents.programs import Package
from pytest_rewardkit.judges.models import MCPServerConfig
from pytest_rewardkit.judges.speaker import Unusable

_TOOLS = ("Read", "Grep", "Glob", "Bash")
_API_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
_TOKEN = "CLAUDE_CODE_OAUTH_TOKEN"
_OWN_PREFIXES = ("ANTHROPIC_", "AWS_", "AZURE_CLIENT_", "GOOGLE_APPLICATION_")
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
    package = Package("@anthropic-ai/claude-code", "2.1.358", script="install.cjs")
    reasoning_efforts = frozenset({"low", "medium", "high", "xhigh", "max"})

    def attempt(self, prompt: str, schema: dict[str, Any], home: Path) -> AgentAttempt:
        code, stdout, stderr = self.execute(
            self._arguments(schema, home), self._environment(home), prompt
        )
        events = {
            (event.get("type"), event.get("subtype")): event for event in json_objects(stdout)
        }
        result = next((event for (kind, _), event in events.items() if kind == "result"), None)
        if result is None:
            return AgentAttempt(error=self.crash(code, stderr))
        attempt = AgentAttempt(usage=_usage(result))
        servers = events.get(("system", "init"), {}).get("mcp_servers", ())
        # It would go on without them, and judge what it cannot see.
        if failed := [server["name"] for server in servers if server["status"] != "connected"]:
            attempt.error = Unusable(f"{self.name}: the MCP server {failed[0]} did not start")
        elif result.get("structured_output") is not None:
            attempt.output = json.dumps(result["structured_output"], ensure_ascii=False)
        elif result.get("stop_reason") == "refusal":
            attempt.error = SubmissionError("the model refused to judge the submission")
        elif (
            result.get("is_error")
            and result.get("subtype") != "error_max_structured_output_retries"
        ):
            said = result.get("result") or result.get("errors") or result.get("subtype")
            attempt.error = self.failure(said, result.get("api_error_status"))
        return attempt

    def _arguments(self, schema: dict[str, Any], home: Path) -> list[str]:
        judge = self.judge
        allowed = [
            *_TOOLS,
            *(name for server in judge.mcp_servers for name in server.allowed_tool_names()),
        ]
        servers = {server.name: _server(server) for server in self.servers()}
        (config := home / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
        options = {
            "--output-format": "stream-json",
            "--json-schema": json.dumps(schema),
            "--setting-sources": "",  # no CLAUDE.md, hooks or base URL from the workspace
            "--permission-mode": "dontAsk",
            "--tools": ",".join(_TOOLS),
            "--allowedTools": ",".join(allowed),
            "--mcp-config": str(config),
            "--model": judge.model and judge.model.removeprefix("anthropic/"),
            "--effort": judge.reasoning_effort,
            "--max-budget-usd": None if self.budget is None else f"{self.budget:.6f}",
        }
        switches = [
            "-p",
            "--verbose",
            "--strict-mcp-config",
            "--disable-slash-commands",
            "--no-session-persistence",
        ]
        return switches + [
            word for flag, value in options.items() if value is not None for word in (flag, value)
        ]

    def _environment(self, home: Path) -> dict[str, str]:
        token = credentials.subscription(_TOKEN, *_API_KEYS)
        own = {name for name in _credentials() if name.startswith(_OWN_PREFIXES)} - {_TOKEN}
        keys = {name: os.environ[name] for name in own.difference(_API_KEYS if token else ())}
        # Its shell reads this before each command.
        hidden = " ".join(sorted({_TOKEN, *_credentials()}))
        (prelude := home / "prelude.sh").write_text(f"unset {hidden}\n")
        return {
            **dict.fromkeys(_QUIET, "1"),
            # Left alone, it goes on retrying a 401 for minutes.
            "CLAUDE_CODE_MAX_RETRIES": os.environ.get("CLAUDE_CODE_MAX_RETRIES", "4"),
            "MCP_TIMEOUT": os.environ.get("MCP_TIMEOUT", str(SERVER_START_SECONDS * 1000)),
            "CLAUDE_CONFIG_DIR": str(home / ".claude"),
            "CLAUDE_ENV_FILE": str(prelude),
            **keys,
            **({_TOKEN: token} if token else {}),
        }


def _credentials() -> set[str]:
    """Those that are set. A cloud's count only when it is told to run there."""
    return credentials.variables(["claude"]) | ({"ANTHROPIC_CUSTOM_HEADERS"} & os.environ.keys())


def _server(server: MCPServerConfig) -> dict[str, Any]:
    if server.transport == "stdio":
        environment = dict.fromkeys(_credentials(), "") | server_environment()
        return {"command": server.command, "args": server.args, "env": environment}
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
