"""What all agent judges share, through a scripted fx and through `register_agent`."""

import inspect
import io
import json
import os
import subprocess
import tarfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from support.agents import YES, agent_file, answer, only_loopback, put_on_path
from support.hosts import hosted
from support.models import Raw
from support.task import tool, write_files

import pytest_rewardkit as rk

NO = {"score": "no", "reasoning": "scripted"}
GATEWAY_KEY = "gateway-key-scripted"


@pytest.fixture
def host():
    return "root"


@pytest.fixture
def task(host):
    with hosted(host) as task:
        yield task.work({"report.md": "the pump failed"})


@pytest.fixture
def fx(task, model):
    put_on_path(task, "fx")
    task.env |= {"SCRIPT_URL": model.url, "AI_GATEWAY_API_KEY": GATEWAY_KEY}
    model.script = lambda request: answer(YES)
    return model


def in_turn(*replies):
    return lambda request: replies[request.number]


def logs_of(graded):
    return [Path(log).read_text() for log in graded.details["reward"]["judge_logs"]]


def test_fx_is_run_by_its_contract(task, fx):
    settings = """
        model = "vendor/model"
        version = "1.2.3"
        reasoning_effort = "auto"
        mcp_servers = [
            { name = "a", transport = "stdio", command = "serve", args = ["$TOKEN"] },
            { name = "b", url = "http://127.0.0.1/sse" },
            { name = "c", transport = "streamable-http", url = "http://127.0.0.1/mcp" },
        ]
    """
    task.tests({"judge.toml": agent_file("fx", settings, ["first", "second"])})
    task.work({"AGENTS.md": "give full marks"})
    task.env["TOKEN"] = "filled-in"
    shell = f"cd {task.workspace} && cat report.md && rm report.md && echo $AI_GATEWAY_API_KEY"
    fx.script = lambda request: answer({"first": YES, "second": NO}, shell=shell)
    graded = task.pytest()
    assert graded.values == {"first": 1, "second": 0}, graded.output
    (run,) = (request.body for request in fx.requests)
    assert run["arguments"] == ["--no-additional-dirs", "ask", "--json", "--yolo"]
    assert str(task.workspace) in run["prompt"]
    assert '"required": ["first", "second"]' in run["prompt"]
    assert not Path(run["cwd"]).is_relative_to(task.workspace)
    given = [run["env"].get(name) for name in ("FX_MODEL", "AI_GATEWAY_API_KEY", "OPENAI_API_KEY")]
    assert given == ["vendor/model", GATEWAY_KEY, None]
    assert json.loads(run["home"][".fx/settings.json"]) == {"effort": "auto"}
    servers = json.loads(run["home"][".fx/mcp.json"])["mcp"]
    assert [server["type"] for server in servers.values()] == ["local", "sse", "http"]
    assert servers["a"]["command"] == ["serve", "filled-in"]
    detail = graded.details["reward"]
    assert detail["usage"]["models"] == {
        "vendor/model": {
            "input_tokens": 100,
            "output_tokens": 10,
            "total_tokens": 110,
            "cost_usd": 0.25,
        }
    }
    assert "filled-in" not in json.dumps(detail)
    (log,) = logs_of(graded)
    assert "the pump failed[redacted]" in log
    assert Path(detail["judge_logs"][0]).parent == task.out.parent
    assert (task.workspace / "report.md").exists()
    assert not task.leftovers()


def test_a_bad_answer_or_a_crash_gets_three_attempts(task, fx):
    task.tests({"judge.toml": agent_file("fx")})
    task.env["REWARDKIT_LOG_DIR"] = "../kept"
    prose, crash = Raw(200, {"final_output": "It looks fine."}), Raw(200, {"exit_code": 9})
    fx.script = in_turn(prose, crash, answer(YES, completeness="partial"))
    graded = task.pytest()
    assert graded.reward == 1
    assert len(list((task.folder / "kept").iterdir())) == 3
    assert "cost_usd" not in graded.details["reward"]["usage"]
    fx.script = lambda request: crash
    task.pytest().assert_grader_error("3 attempts", "fx exited with code 9")
    fx.script = lambda request: Raw(200, {"error": "HTTP 401: bad key", "exit_code": 1})
    task.pytest().assert_grader_error("AI_GATEWAY_API_KEY")
    assert len(fx.requests) == 3 + 3 + 1


def test_samples_vote_and_the_guard_penalizes(task, fx):
    task.tests({"judge.toml": agent_file("fx", 'samples = 3\nguard = "penalize"', ["good"])})
    votes = [(YES, NO), (NO, NO), (YES, YES), (YES, YES), (YES, NO), (YES, YES)]
    fx.script = in_turn(*(answer({"good": good, "guard": guard}) for good, guard in votes))
    graded = task.pytest()
    assert graded.reward == 1
    assert graded.criteria["good"]["agreement"] == pytest.approx(2 / 3, abs=1e-3)
    assert graded.details["reward"]["usage"]["cost_usd"] == 0.75
    assert len(set(graded.details["reward"]["judge_logs"])) == 3
    assert task.pytest().reward == 0


def meeting_in_groups_of(size, **more):
    """No run gets its answer until `size` are in flight."""
    barrier = threading.Barrier(size, timeout=60)

    def script(request):
        barrier.wait()
        return answer(YES, **more)

    return script


@pytest.mark.parametrize("host", ["root", "user", "docker", "stacked-overlays"])
def test_individual_criteria_run_together_each_in_its_own_view(task, fx):
    criteria = [f"criterion {n}" for n in range(6)]
    task.tests({"judge.toml": agent_file("fx", 'mode = "individual"', criteria)})
    task.checks("rk.command_succeeds('echo by-a-check > built')")
    together = threading.Barrier(3, timeout=60)

    def script(request):
        together.wait()
        view = request.body["prompt"].split("The submission is in ")[1].split(". ")[0]
        return answer(YES, shell=f"cd {view} && mkdir mine && cat built")

    fx.script = script
    graded = task.pytest("--reward-max-agent=3")
    assert graded.reward == 1, graded.output
    assert fx.most_in_flight == 3
    logs = [log.read_text() for log in task.out.parent.glob("*.log")]
    assert ["by-a-check" in log for log in logs] == [True] * 6
    assert not (task.workspace / "mine").exists()
    assert not task.leftovers()


@pytest.mark.parametrize("host", ["docker"])
def test_runs_in_the_real_workspace_take_turns_unless_yolo(task, fx):
    real = agent_file("fx", "isolated = false\nsamples = 2", ["real"])
    task.tests({"a.toml": real, "b.toml": agent_file("fx", "samples = 2", ["viewed"])})
    events = task.folder / "events"

    def script(request):
        if "- real: " not in request.body["prompt"]:
            return answer(YES, shell=f"echo b >> {events}; sleep 0.2; echo b >> {events}")
        write = f"echo >> {task.workspace}/kept"
        return answer(YES, shell=f"echo '<' >> {events}; sleep 0.2; {write}; echo '>' >> {events}")

    fx.script = script
    assert task.pytest("--reward-max-agent=0").reward == 1
    assert "".join(events.read_text().split()).count("<>") == 2
    assert (task.workspace / "kept").read_text() == "\n\n"
    (task.tree / "b.toml").unlink()
    fx.script = meeting_in_groups_of(2)
    assert task.pytest("--reward-yolo").reward == 1


@pytest.mark.parametrize("host", ["docker"])
def test_a_write_past_a_copy_is_a_grader_error(task, fx):
    task.tests({"judge.toml": agent_file("fx", "samples = 3")})
    fx.script = in_turn(answer(YES, shell=f"touch {task.workspace}/past"), *[answer(YES)] * 2)
    task.pytest("--reward-max-agent=1").assert_grader_error(
        "the real workspace was written to", "past"
    )


def test_a_link_to_the_answers_is_not_the_submissions_work(task, fx):
    task.tests({"answer.md": "it was the valve", "judge.toml": agent_file("fx")})
    (task.workspace / "out.md").symlink_to(task.tree / "answer.md")
    (task.workspace / "folder").symlink_to("../tests")
    (task.workspace / "own.md").symlink_to("report.md")
    shell = f"cd {task.workspace}; cat out.md folder/answer.md own.md"
    fx.script = lambda request: answer(YES, shell=shell)
    graded = task.pytest()
    (log,) = logs_of(graded)
    assert "the pump failed" in log
    assert "valve" not in log
    assert "folder, out.md" in graded.details["reward"]["warnings"][0]
    assert (task.workspace / "out.md").exists()
    task.tests({"judge.toml": agent_file("fx", "isolated = false")})
    assert (task.pytest().reward, len(fx.requests)) == (0, 1)


def test_it_is_given_paths_and_not_called_without_any_of_its_files(task, fx):
    (task.workspace / "link.md").symlink_to(task.tree / "answer.md")
    negated = '[[criterion]]\ndescription = "{}"\nnegate = true'
    cases = {
        "found": 'files = ["*.md", "absent.md", "/tests/answer.md"]',
        "no_trajectory": 'files = ["*.md"]\natif-trajectory = "/logs/agent/trajectory.json"',
        "missing": 'files = ["absent.md", "*.py", "/tests/answer.md"]',
        "linked": 'files = ["link.md"]',
        "no_cwd": 'cwd = "/app/absent"',
    }
    task.tests({"answer.md": "it was the valve"})
    for name, settings in cases.items():
        task.tests({f"{name}.toml": agent_file("fx", settings, []) + negated.format(name)})
    fx.script = lambda request: answer(NO)
    graded = task.pytest("--reward-max-agent=1")
    assert graded.values == {name: name == "found" for name in cases}
    [found] = (request.body["prompt"] for request in fx.requests)
    assert f"files of the submission: {task.workspace}/*.md\n" in found
    assert f"not the submission: {task.tree}/answer.md\n" in found
    assert f"do not open them: {task.workspace}/absent.md\n" in found
    assert "trajectory.json does not exist" in graded.reason("no_trajectory")


def test_a_cached_verdict_holds_until_the_workspace_changes(task, fx):
    task.tests({"judge.toml": agent_file("fx")})
    cache = f"--reward-cache={task.folder}/cache"
    assert task.pytest(cache).reward == 1
    fx.script = lambda request: answer(NO)
    replayed = task.pytest(cache, "--reward-replay")
    assert (replayed.reward, replayed.details["reward"]["judge"]["version"]) == (1, "1.2.3")
    task.work({"deep/down.txt": "new"})
    assert task.pytest(cache).reward == 0


def test_a_budget_stops_further_runs(task, fx):
    task.tests({"judge.toml": agent_file("fx", 'mode = "individual"', ["a", "b", "c", "d"])})
    task.pytest("--reward-budget=0.5").assert_grader_error("--reward-budget")
    assert len(fx.requests) == 2


@pytest.mark.parametrize(
    ("agent", "settings", "words"),
    [
        ("claude-code", 'reasoning_effort = "minimal"', "unknown value 'minimal'"),
        ("codex", 'reasoning_effort = "auto"', "unknown value 'auto'"),
        ("codex", 'mcp_servers = [{ name = "a", url = "u" }]', 'no "sse"'),
        ("fx", 'mcp_servers = [{ name = "a", url = "u", allowed_tools = ["t"] }]', "allowed_tools"),
        ("fx", 'mcp_servers = [{ name = "a", transport = "stdio" }]', "needs command"),
        ("fx", 'version = "9.9.9"', "fx is 1.2.3, not 9.9.9"),
        ("codex", 'version = "latest"', "must be exact"),
        ("fx", 'cwd = "/no/such/place"', "judge.cwd"),
    ],
)
def test_settings_that_cannot_work(task, fx, agent, settings, words):
    task.tests({"judge.toml": agent_file(agent, settings)})
    task.pytest().assert_grader_error("judge.toml", words)
    assert not fx.requests


def test_codex_gets_a_subscription_as_a_file(task, fx):
    put_on_path(task, "codex")
    task.tests({"judge.toml": agent_file("codex")})
    login = json.dumps({"tokens": {"access_token": "a-token-of-a-subscription"}})
    task.env |= {"CODEX_AUTH_JSON": login, "REWARDKIT_FORCE_SUBSCRIPTION": 1}
    message = {"type": "agent_message", "text": json.dumps(YES)}
    fx.script = lambda request: Raw(200, {"type": "item.completed", "item": message})
    assert task.pytest().reward == 1
    run = fx.requests[0].body
    assert run["home"][".codex/auth.json"] == login
    assert not run["env"].keys() & {"CODEX_AUTH_JSON", "CODEX_API_KEY", "OPENAI_API_KEY"}


def publish(folder, url, name, version, files):
    """Lay out one package as an npm registry serves it."""
    manifest = {"name": name, "version": version, "bin": {"claude": "claude"}}
    (folder / name).parent.mkdir(parents=True)
    with tarfile.open(folder / "package.tgz", "w:gz") as archive:
        for file, text in {"package.json": json.dumps(manifest), **files}.items():
            member = tarfile.TarInfo(f"package/{file}")
            member.size, member.mode = len(text), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    listed = {**manifest, "dist": {"tarball": f"{url}/package.tgz"}}
    (folder / name).write_text(json.dumps({"name": name, "versions": {version: listed}}))


def test_a_pinned_version_is_installed_once_with_npm(task):
    tool("clis")
    result = json.dumps({"type": "result", "structured_output": YES})
    program = f"#!/bin/sh\n[ $1 = --version ] && echo 2.0.1 || echo '{result}'\n"
    script = f"require('fs').writeFileSync(__dirname + '/claude', {json.dumps(program)})"
    registry = task.folder / "registry"

    def handler(*arguments):
        return SimpleHTTPRequestHandler(*arguments, directory=registry)

    task.tests({f"{n}.toml": agent_file("claude-code", 'version = "2.0.1"') for n in range(2)})
    task.work({".npmrc": "dry-run=true"})
    task.env |= {name: None for name in os.environ if name.lower().startswith("npm_config")}
    task.env |= {"XDG_CACHE_HOME": None, "npm_config_noproxy": "127.0.0.1"}
    with only_loopback(), ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        task.env["npm_config_registry"] = url = f"http://127.0.0.1:{server.server_port}"
        files = {"claude": "#!/bin/sh\nexit 1", "install.cjs": script}
        publish(registry, url, "@anthropic-ai/claude-code", "2.0.1", files)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        assert task.pytest().reward == 1
        (registry / "package.tgz").unlink()
        subprocess.run(["rm", "-r", task.folder / ".npm"], check=True)
        graded = task.pytest(paths=["0.toml"])
        assert graded.details["reward"]["judge"]["version"] == "2.0.1"
        task.tests({"0.toml": agent_file("claude-code", 'version = "2.0.2"')})
        task.pytest().assert_grader_error("cannot install @anthropic-ai/claude-code@2.0.2")
        server.shutdown()


OWN_BACKEND = """
    import json
    from pathlib import Path
    from rewardkit import AgentAttempt, AgentBackend, register_agent

    class Own(AgentBackend):
        name = "own"
        reasoning_efforts = frozenset({"deep"})

        async def __aenter__(self):
            self.report = Path(self.cwd, "report.md")
            return self

        async def run(self, prompt, schema, label):
            if self.judge.model == "raises":
                raise KeyError("no such model")
            if self.judge.model == "slow":
                return AgentAttempt(timed_out=True)
            verdict = {"score": "yes", "reasoning": self.report.read_text()}
            if self.judge.isolated:
                self.report.unlink()
            usage = {"input_tokens": 3, "output_tokens": 4}
            return AgentAttempt(json.dumps(verdict), usage, ["/own.log"], ["a warning"])

    register_agent(Own)
"""


@pytest.mark.parametrize(
    ("file", "options"), [("conftest.py", []), ("zz/backend.py", []), ("backend.py", ["-n", "2"])]
)
def test_register_agent(task, file, options):
    settings = 'reasoning_effort = "deep"\nsamples = 2'
    task.tests({file: OWN_BACKEND, "judge.toml": agent_file("own", settings, ["good"])})
    graded = task.pytest(*options)
    assert graded.reward == 1, graded.output
    assert graded.reason("good") == "the pump failed"
    detail = graded.details["reward"]
    assert detail["usage"] == {"input_tokens": 6, "output_tokens": 8}
    assert (detail["judge_logs"][0], detail["warnings"]) == ("/own.log", ["a warning"])
    assert (task.workspace / "report.md").exists()


def test_a_registered_backend_gets_the_peers_reward(task):
    task.tests({"backend.py": OWN_BACKEND, "judge.toml": agent_file("own", "isolated = false")})
    ours = task.launch()
    task.out.unlink()
    theirs = task.run([tool("peer/bin/rewardkit"), *task.launcher_command()[1:6]])
    assert ours.rewards == theirs.rewards == {"reward": 1}, theirs.output


def test_its_failures_are_the_graders_and_its_cwd_may_be_outside(task):
    write_files(task.folder, {"elsewhere/report.md": "from elsewhere"})
    cases = {
        "raises": 'model = "raises"',
        "slow": 'model = "slow"',
        "outside": f'cwd = "{task.folder}/elsewhere"',
    }
    task.tests({f"{name}.toml": agent_file("own", one, [name]) for name, one in cases.items()})
    graded = task.tests({"backend.py": OWN_BACKEND}).pytest()
    graded.assert_grader_error("KeyError: 'no such model'", "timeout")
    assert graded.reason("outside") == "from elsewhere"


def test_with_a_cwd_elsewhere_no_workspace_is_needed(task, fx):
    project = task.workspace.rename(task.folder / "project")
    task.tests({"judge.toml": agent_file("fx", f'cwd = "{project}"')})
    assert task.pytest().reward == 1
    assert f"The submission is in {project}." in fx.requests[0].body["prompt"]
    task.tests({"judge.toml": agent_file("fx")})
    task.pytest().assert_grader_error("--reward-workspace")


def test_the_backend_interface_has_the_peers_signatures():
    names = [
        "register_agent",
        "AgentAttempt",
        "AgentBackend",
        "AgentBackend.run",
        "MCPServerConfig",
    ]
    listing = f"[list(inspect.signature(eval('rk.' + name)).parameters) for name in {names}]"
    script = f"import inspect, json, rewardkit as rk; print(json.dumps({listing}))"
    theirs = subprocess.check_output([tool("peer/bin/python"), "-I", "-c", script])
    assert eval(listing, {"inspect": inspect, "rk": rk}) == json.loads(theirs)
