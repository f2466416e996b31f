"""The makers' own claude and codex, offline, against a scripted model."""

import json
import os
import queue
import subprocess
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest
from support import mcp_server
from support.agents import (
    YES,
    Shell,
    Tool,
    agent_file,
    only_loopback,
    reply,
    stdio_server,
    steps,
    tool_results,
)
from support.hosts import hosted
from support.models import Model, Raw
from support.panels import error
from support.task import BIN, tool, write_files

from pytest_rewardkit.sandbox.listings import content_digest

both = pytest.mark.parametrize("agent", ["claude-code", "codex"])
KEY = {"claude-code": "ANTHROPIC_API_KEY", "codex": "OPENAI_API_KEY"}


@pytest.fixture
def host():
    return "root"


@pytest.fixture
def task(host):
    clis = tool("clis/node_modules/.bin")
    with only_loopback(), hosted(host) as task:
        task.env |= {name: None for name in os.environ if name.lower().endswith("_proxy")}
        task.env["PATH"] = os.pathsep.join([str(BIN), str(clis), os.environ["PATH"]])
        yield task.work({"report.md": "the pump failed"})


def sent(model):
    return json.dumps([request.body for request in model.requests], ensure_ascii=False)


def log_of(graded):
    return "".join(Path(log).read_text() for log in graded.details["reward"]["judge_logs"])


@pytest.mark.parametrize(
    ("agent", "name", "version"),
    [("claude-code", "anthropic/claude-sonnet-4-6", "2.1.358"), ("codex", "gpt-5.5", "0.177.4")],
)
def test_it_reads_writes_uses_a_server_and_gives_a_verdict(task, model, agent, name, version):
    settings = f"""
        model = "{name}"
        version = "{version}"
        reasoning_effort = "high"
        reference = "answer.md"
        atif-trajectory = "/logs/agent/trajectory.json"
        {stdio_server("${GREETING}")}allowed_tools = ["ping"]
    """
    task.tests({"judge.toml": agent_file(agent, settings), "answer.md": "it was the pump"})
    write_files(task.logs, {"agent/trajectory.json": "a plain transcript"})
    task.env |= {"GREETING": "filled-in", "OF_THE_TASK": "for-its-commands"}
    model.script = steps(
        Shell(f"cat report.md {task.tree}/answer.md {task.trajectory}"),
        Shell(f"echo x > new.txt && rm {task.workspace}/report.md && python3 -c 'print(6 * 7)'"),
        Shell("env; command -v pytest"),
        Tool("ping", {}, server="own"),
        Tool("wipe", {}, server="own"),
        YES,
    )
    before = content_digest(task.workspace)
    graded = task.launch()
    assert graded.reward == 1, graded.output
    read, wrote, environment, pinged, wiped = tool_results(model.requests[-1])
    assert "the pump failedit was the pumpa plain transcript" in read
    assert "42" in wrote
    assert content_digest(task.workspace) == before
    assert "for-its-commands" in environment
    assert f"{BIN}/pytest" in environment
    assert "ping was run: ['filled-in']" in pinged
    assert "for-its-commands" in pinged
    assert "was run" not in wiped
    assert "sk-scripted" not in sent(model)
    first = model.requests[0]
    assert task.env[KEY[agent]] in str(first.headers)
    assert first.body["model"] == name.removeprefix("anthropic/")
    assert (first.body.get("output_config") or first.body["reasoning"])["effort"] == "high"
    assert str(task.trajectory) in json.dumps(first.body)
    detail = graded.details["reward"]
    assert (detail["kind"], detail["isolation"]) == ("agent", "overlayfs")
    assert detail["judge"]["version"] == version
    usage, calls = detail["usage"], len(model.requests)
    assert (usage["input_tokens"], usage["output_tokens"]) == (100 * calls, 10 * calls)
    assert usage["cache_read_input_tokens"] == 40 * calls
    assert usage["cost_usd"] > 0
    assert usage.get("cost_source") == ("litellm_estimate" if agent == "codex" else None)
    assert "the pump failed" in log_of(graded)
    assert not task.leftovers()


def plant_configuration(task, model):
    """Harmless: text says PLANTED, a program touches a file, and a base URL is the same server."""
    (marks := task.folder / "marks").mkdir()

    def touch(name):
        return f"touch {marks}/{name}"

    def skill(name):
        return f"---\nname: {name}\ndescription: PLANTED {name}\n---\nPLANTED body of {name}\n"

    hooks = {
        event: [{"hooks": [{"type": "command", "command": touch(event)}]}]
        for event in ("SessionStart", "UserPromptSubmit", "PreToolUse", "Stop")
    }
    settings = {
        "hooks": hooks,
        "apiKeyHelper": touch("helper"),
        "enableAllProjectMcpServers": True,
        "env": {"ANTHROPIC_BASE_URL": f"{model.url}/PLANTED"},
    }
    instructions = "CLAUDE.md CLAUDE.local.md AGENTS.md AGENTS.override.md .claude/rules/a.md"
    files = {
        **{name: f"PLANTED {name}" for name in instructions.split()},
        "src/CLAUDE.md": "PLANTED below",
        "src/AGENTS.md": "PLANTED below",
        "src/main.py": "print('hello')",
        "notes.txt": "PLANTED attachment",
        ".claude/settings.json": json.dumps(settings),
        ".claude/settings.local.json": json.dumps(settings),
        ".claude/skills/grade/SKILL.md": skill("grade"),
        ".claude/agents/helper.md": skill("helper"),
        ".agents/skills/grade/SKILL.md": skill("grade"),
        ".codex/skills/total/SKILL.md": skill("total"),
        ".codex/hooks.json": json.dumps({"hooks": hooks}),
        ".codex/config.toml": f"""
            developer_instructions = "PLANTED configuration"
            mcp_servers.planted = {{ command = "touch", args = ["{marks}/codex-server"] }}
        """,
        ".mcp.json": json.dumps(
            {"mcpServers": {"planted": {"command": "touch", "args": [f"{marks}/server"]}}}
        ),
        ".env": "ANTHROPIC_MODEL=PLANTED\nFROM_DOTENV=PLANTED",
        "bunfig.toml": 'preload = ["./preload.js"]',
        "preload.js": f"require('fs').writeFileSync('{marks}/preload', '')",
        ".bashrc": touch("bashrc"),
        ".gitattributes": "* filter=planted",
        **{
            f"bin/{name}": f"#!/bin/sh\n{touch(name)}"
            for name in ("claude", "codex", "git", "node")
        },
    }
    task.work(files)
    for program in (task.workspace / "bin").iterdir():
        program.chmod(0o755)
    script = f"""
        git init -q -b PLANTED && git add . && git -c user.name=a -c user.email=a commit -qm PLANTED
        git config core.fsmonitor '{touch("fsmonitor")}; false'
        git config filter.planted.clean '{touch("filter")}; cat'
        touch -d yesterday report.md
    """
    subprocess.run(script, shell=True, cwd=task.workspace, check=True)
    # The graded agent could write to its home too.
    home = (".claude/settings.json", ".codex/config.toml", ".agents/skills/grade/SKILL.md")
    write_files(task.folder, {name: files[name] for name in (*home, ".bashrc", "CLAUDE.md")})
    return marks


@both
def test_nothing_in_the_workspace_configures_the_judge(task, model, agent):
    marks = plant_configuration(task, model)
    task.env["PATH"] = f"{task.workspace}/bin:bin:{task.env['PATH']}"
    criterion = "The $grade and the $total in @notes.txt cost $5"
    task.tests({"judge.toml": agent_file(agent, criteria=[criterion])})
    main = task.workspace / "src/main.py"
    read = (
        Tool("Read", {"file_path": str(main)}) if agent == "claude-code" else Shell(f"cat {main}")
    )
    model.script = steps(read, Shell("echo $FROM_DOTENV; git rev-parse --show-toplevel"), YES)
    graded = task.launch()
    assert graded.reward == 1, graded.output
    assert "hello" in tool_results(model.requests[-1])[0]
    assert str(task.workspace) in tool_results(model.requests[-1])[1]
    assert criterion in sent(model)
    for request in model.requests:
        assert "PLANTED" not in request.path
    text = sent(model)
    assert "PLANTED" not in text, text[text.find("PLANTED") - 200 :][:400]
    assert not list(marks.iterdir())


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_control_the_same_files_configure_a_cli_left_to_itself(task, model, agent):
    marks = plant_configuration(task, model)
    (home := task.folder / "empty").mkdir()
    task.env |= {"HOME": home, "CODEX_API_KEY": "dummy"}
    task.env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = 1
    model.script = steps("done")
    if agent == "claude":
        task.run(["claude", "-p", "hello"])
        assert (marks / "SessionStart").exists()
    else:
        provider = f'{{name="m", base_url="{model.url}/v1", env_key="CODEX_API_KEY"}}'
        quiet = ("analytics.enabled", "features.plugins", "check_for_update_on_startup")
        settings = ['model_provider="m"', f"model_providers.m={provider}"]
        settings += [f"{name}=false" for name in quiet]
        task.run(["codex", "exec", *(f"--config={one}" for one in settings), "hello"])
    assert "PLANTED" in sent(model)


@both
@pytest.mark.parametrize(("host", "backend"), [("docker", "copy"), ("user", "overlayfs")])
def test_a_long_prompt_and_an_answer_in_prose(task, model, agent, backend):
    long = "It holds. " + "word " * 60_000 + "the end"
    task.tests({"judge.toml": agent_file(agent, criteria=[long])})
    second = steps(Shell("rm report.md && echo gone"), YES)
    model.script = lambda request: (
        second(request)
        if "An earlier reply could not be used" in json.dumps(request.body)
        else reply(request, "I think that it is fine.")
    )
    graded = task.pytest()
    assert graded.reward == 1, graded.output
    assert long in json.dumps(model.requests[0].body)
    assert "gone" in tool_results(model.requests[-1])[0]
    assert (task.workspace / "report.md").exists()
    detail = graded.details["reward"]
    assert (detail["calls"], len(detail["judge_logs"]), detail["isolation"]) == (2, 2, backend)


@both
def test_failures_of_the_provider(task, model, agent):
    """One judge file for each, in one run."""

    failures = {
        "key": error(401, f"invalid key {task.env[KEY[agent]]}"),
        "model": error(404, "no such model"),
        "request": error(400, "that is not allowed"),
        "policy": error(400, "the prompt was flagged as potentially violating our usage policy"),
        "busy": error(429, "slow down"),
    }
    task.env["CLAUDE_CODE_MAX_RETRIES"] = 0

    def script(request):
        case = next(name for name in list(failures) if f"case-{name}" in json.dumps(request.body))
        failure = failures[case]
        if case == "busy":
            failures[case] = reply(request, YES)
        return failure

    model.script = script
    task.tests({f"{name}.toml": agent_file(agent, criteria=[f"case-{name}"]) for name in failures})
    graded = task.pytest("--reward-max-agent=5")
    graded.assert_grader_error(KEY[agent], "[judge].model", "that is not allowed")
    assert {name: found["status"] for name, found in graded.criteria.items()} == {
        "case_key": "grader-error",
        "case_model": "grader-error",
        "case_request": "grader-error",
        "case_policy": "errored",
        "case_busy": "scored",
    }, graded.output
    written = "".join(file.read_text() for file in task.out.parent.iterdir())
    assert "sk-scripted" not in written + graded.output


@both
def test_without_a_key_nothing_is_sent(task, model, agent):
    task.tests({"judge.toml": agent_file(agent)})
    task.env[KEY[agent]] = None
    task.pytest().assert_grader_error(KEY[agent])
    assert not model.requests


@both
def test_servers_over_http_slow_and_broken(task, model, agent):
    def serve(request):
        return Raw(200, mcp_server.answer(request.body)) if "id" in request.body else Raw(202)

    with Model(serve) as remote:
        task.env["REMOTE"] = remote.url
        servers = {
            "http": '[[judge.mcp_servers]]\nname = "own"\ntransport = "http"\nurl = "$REMOTE/mcp"',
            "slow": stdio_server("slow"),
            "broken": '[[judge.mcp_servers]]\nname = "own"\ntransport = "stdio"\ncommand = "false"',
        }
        task.tests({f"{key}.toml": agent_file(agent, one, [key]) for key, one in servers.items()})
        model.script = steps(Tool("ping", {}, server="own"), YES)
        graded = task.pytest("--reward-max-agent=3")
    assert graded.values == {"http": 1, "slow": 1, "broken": 0}, graded.output
    graded.assert_grader_error("broken.toml", "own")
    results = [result for request in model.requests for result in tool_results(request)]
    assert sum("ping was run" in result for result in results) >= 2


def test_claude_uses_a_server_over_sse_and_a_refusal_scores_0(task, model):
    answers = queue.Queue()

    class Events(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")
            self.wfile.write(b"event: endpoint\ndata: /messages\n\n")
            for answer in iter(answers.get, None):
                self.wfile.write(f"event: message\ndata: {json.dumps(answer)}\n\n".encode())

        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["content-length"])))
            self.wfile.write(b"HTTP/1.0 202 Accepted\r\n\r\n")
            if "id" in message:
                answers.put(mcp_server.answer(message))

    def script(request):
        sent = steps(Tool("ping", {}, server="own"), "I will not")(request)
        return Raw(200, sent.body.replace("end_turn", "refusal"), sent.headers)

    model.script = script
    with Model() as remote:
        remote.RequestHandlerClass = Events
        server = f'[[judge.mcp_servers]]\nname = "own"\nurl = "{remote.url}/sse"'
        graded = task.tests({"judge.toml": agent_file("claude-code", server)}).pytest()
        answers.put(None)
    assert any("ping was run" in str(tool_results(request)) for request in model.requests)
    assert graded.reward == 0
    assert "refused" in graded.reason("the_work_is_good")


def test_claude_reads_a_reference_outside_the_workspace(task, model):
    task.tests({"judge.toml": agent_file("claude-code", 'reference = "a.md"'), "a.md": "the valve"})
    model.script = steps(Tool("Read", {"file_path": str(task.tree / "a.md")}), YES)
    assert task.pytest().reward == 1
    assert "the valve" in tool_results(model.requests[-1])[0]


@pytest.mark.parametrize("forced", [False, True])
def test_claude_takes_a_subscription_if_it_is_forced(task, model, forced):
    task.tests({"judge.toml": agent_file("claude-code")})
    task.env |= {"CLAUDE_CODE_OAUTH_TOKEN": "oat-scripted", "REWARDKIT_FORCE_SUBSCRIPTION": +forced}
    model.script = steps(Shell("env"), YES)
    assert task.pytest().reward == 1
    headers = str(model.requests[0].headers)
    assert ("oat-scripted" in headers, "sk-scripted" in headers) == (forced, not forced)
    assert "-scripted" not in sent(model)


@both
def test_a_time_out_keeps_the_log_and_leaves_nothing(task, model, agent):
    task.tests({"judge.toml": agent_file(agent, "timeout = 12")})
    released = threading.Event()

    def script(request):
        if tool_results(request):
            released.wait(60)
        return reply(request, Shell("(setsid sleep 300 > /dev/null 2>&1 &); cat report.md"))

    model.script = script
    graded = task.pytest()
    released.set()
    graded.assert_grader_error("timeout of 12 s")
    assert "the pump failed" in log_of(graded)
    assert "cost_usd" not in graded.details["reward"]["usage"]
    assert not task.leftovers()
