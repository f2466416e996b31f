"""fx as a judge. Written to its recorded contract, and unverified against the real CLI."""

import json
import os
from pathlib import Path
from typing import Any

from pytest_rewardkit.judges import usage
from pytest_rewardkit.judges.agents.base import AgentAttempt
from pytest_rewardkit.judges.agents.cli import CliBackend, json_objects
from pytest_rewardkit.judges.models import AgentJudge, MCPServerConfig

_KEYS = ("AI_GATEWAY_API_KEY", "VERCEL_OIDC_TOKEN")


class Fx(CliBackend):
    name = command = "fx"
    keys = " or ".join(_KEYS)
    reasoning_efforts = frozenset(
        {"auto", "none", "minimal", "low", "medium", "high", "xhigh", "max"}
    )

    @classmethod
    def validate(cls, judge: AgentJudge) -> None:
        if any(server.allowed_tools for server in judge.mcp_servers):
            raise ValueError("judge.mcp_servers: fx has no allowed_tools")

    def attempt(self, prompt: str, schema: dict[str, Any], home: Path) -> AgentAttempt:
        judge = self.judge
        (config := home / ".fx").mkdir()
        if judge.reasoning_effort:
            (config / "settings.json").write_text(json.dumps({"effort": judge.reasoning_effort}))
        servers = {server.name: _server(server) for server in self.servers()}
        (config / "mcp.json").write_text(json.dumps({"mcp": servers}))
        environment = {key: os.environ[key] for key in _KEYS if key in os.environ}
        environment |= {"FX_AUTO_UPGRADE": "0", "FX_SOUND": "0"} | (
            {"FX_MODEL": judge.model} if judge.model else {}
        )
        # It has no flag that keeps AGENTS.md out, so it starts in an empty folder.
        (empty := home / "start").mkdir()
        prompt += f"\n\nYour reply must fit this JSON schema: {json.dumps(schema)}"
        arguments = ["--no-additional-dirs", "ask", "--json", "--yolo"]
        code, stdout, stderr = self.execute(arguments, environment, prompt, cwd=empty)
        result = _last_object(stdout)
        if result.get("error"):
            return AgentAttempt(error=self.failure(result["error"]))
        if code or result.get("exit_code") or "final_output" not in result:
            return AgentAttempt(error=self.crash(code or result.get("exit_code", 0), stderr))
        spending = _last_object(self.execute(["usage", "--json"], environment, cwd=empty)[1])
        cost = (
            spending.get("totals", {}).get("spend")
            if spending.get("completeness") == "complete"
            else None
        )
        tokens = {
            name: (result.get("usage") or {}).get(name)
            for name in ("input_tokens", "output_tokens")
        }
        used = usage.of_call(result.get("model") or self.name, cost, estimated=False, **tokens)
        return AgentAttempt(output=result["final_output"] or "", usage=used)


def _last_object(text: str) -> dict[str, Any]:
    return next(reversed(json_objects(text)), {})


def _server(server: MCPServerConfig) -> dict[str, Any]:
    if server.transport == "stdio":
        where: dict[str, Any] = {"type": "local", "command": [server.command, *server.args]}
    else:
        where = {"type": "sse" if server.transport == "sse" else "http", "url": server.url}
    return where | {"enabled": True, "required": True}
