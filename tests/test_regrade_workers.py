"""Many workers: on cores, over sockets, and sharing the judges' limits."""

import contextlib
import json
import socket
import subprocess
import sys
import threading

import pytest
from support.batch import Batch, wait_for
from support.hosts import need_mounts
from support.models import Raw
from support.task import write_files

from pytest_rewardkit.sandbox.processes import descendants, is_alive, kill

SERVER = """
from execnet.gateway_base import get_execmodel
from execnet.script import socketserver

socketserver.execmodel = get_execmodel("thread")
listening = socketserver.bind_and_listen("127.0.0.1:0", socketserver.execmodel)
print(listening.getsockname()[1], flush=True)
socketserver.startserver(listening, loop=True)
"""
# On the host called "doomed", a submission numbered $FROM or more waits to be killed.
NUMBERED = """
    import os, time

    @criterion
    def number(workspace):
        value, host = int((workspace / "out.txt").read_text()), os.environ.get("HOST")
        open(f"/logs/verifier/on-{host}", "w").close()
        if host == "doomed" and value >= int(os.environ["FROM"]):
            open("/logs/verifier/holding", "w").close()
            time.sleep(600)
        return value / 100
"""
JUDGE = """
    [judge]
    judge = "openai/gpt-4o-mini"
    files = ["/app/out.txt"]
    mode = "individual"

    [[criterion]]
    description = "It is clear"

    [[criterion]]
    description = "It is kind"
"""


@pytest.fixture
def batch(task):
    need_mounts()
    return Batch(task)


@pytest.fixture
def serve(task):
    """Starts a socket worker, and gives its process and its --tx."""
    with contextlib.ExitStack() as stack:

        def start(**variables):
            command = [sys.executable, "-c", SERVER]
            environment = task.environment() | variables
            process = stack.enter_context(
                subprocess.Popen(command, env=environment, cwd=task.folder, stdout=subprocess.PIPE)
            )
            stack.callback(process.kill)
            return process, f"--tx=socket=127.0.0.1:{int(process.stdout.readline())}"

        yield start


def numbered(batch, count):
    batch.task.checks(NUMBERED)
    batch.workspaces(**{f"s{number:02}": str(number) for number in range(count)})
    return {f"s{number:02}": number / 100 for number in range(count)}


def holding(batch):
    return wait_for(lambda: next(batch.out.glob("submissions/*/holding"), None)).parent


def test_a_socket_worker_that_is_killed_midway_loses_and_doubles_nothing(batch, serve):
    expected = numbered(batch, 16)
    (doomed, first), (_, second) = serve(HOST="doomed", FROM="1"), serve(HOST="sound")
    process = batch.start(first, second)
    held = holding(batch)
    started = descendants(doomed.pid)
    doomed.kill()
    done = batch.finish(process)
    assert (done.code, done.rewards) == (0, expected), done.output
    assert [row["submission"] for row in done.rows] == list(expected)
    assert "Traceback" not in done.output
    assert (held / "on-sound").exists() and not (held / "holding").exists()
    assert len(list(batch.out.glob("submissions/*/on-*"))) == 16
    wait_for(lambda: not any(map(is_alive, started)))

    batch.out = batch.out.with_name("again")  # the server that is left serves another run
    assert batch.regrade(second, submissions=[batch.saved / "s07"]).rewards == {"s07": 0.07}


def test_with_no_worker_left_what_was_graded_is_kept(batch, serve):
    expected = numbered(batch, 5)
    doomed, spec = serve(HOST="doomed", FROM="2")
    process = batch.start(spec)
    holding(batch)
    doomed.kill()
    stopped = batch.finish(process)
    stopped.assert_refused("no worker is left for 3")
    assert list(stopped.rewards) == ["s00", "s01"]
    assert batch.regrade("-n", "2").rewards == expected


def test_a_worker_that_cannot_be_reached_is_named(batch):
    numbered(batch, 1)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        spec = f"socket=127.0.0.1:{closed.getsockname()[1]}"
        batch.regrade("--tx", spec).assert_refused(f"cannot start --tx {spec}")


def test_a_submission_that_kills_each_local_worker_is_given_up(task, batch):
    expected = numbered(batch, 3)
    task.env |= {"HOST": "doomed", "FROM": "2"}
    process = batch.start("-n", "2")
    for _ in range(3):
        (holding(batch) / "holding").unlink()
        wait_for(lambda: (batch.out / "results.jsonl").read_text().count("\n") == 2)
        below = descendants(process.pid)
        workers = set(below).difference(*map(descendants, below))
        kill(worker for worker in workers if len(descendants(worker)) > 1)
    done = batch.finish(process)
    assert done.rewards == expected | {"s02": None}
    assert "3 workers died" in done.output


def test_judges_share_their_limits_and_cache_and_each_worker_imports_litellm_once(
    task, batch, model
):
    task.tests({"quality.toml": JUDGE})
    task.env["PYTHONPROFILEIMPORTTIME"] = "1"
    batch.workspaces(**{f"s{number}": f"GOOD-{number}" for number in range(5)}, bad="other")
    crowded = threading.Event()

    def script(request):
        if model.in_flight > 3:
            crowded.set()
        if request.number < 3:  # one submission has only two, so both workers are needed
            wait_for(lambda: len(model.requests) >= 3)
            crowded.wait(1)
        return request.verdict(lambda *_: "yes" if "GOOD-" in request.text else "no")

    model.script = script
    cache = ["--cache", task.folder / "cache"]
    done = batch.regrade("-n", "2", "--max-concurrent-llm=3", "--max-calls=9", *cache)
    assert (len(model.requests), model.most_in_flight) == (9, 3), done.output
    assert done.code == 2 and "--reward-max-calls=9 is used up" in done.output
    logs = "".join(map(done.log, done.lines))
    assert done.output.count("| litellm\n") == 2 and "| litellm\n" not in logs

    done = batch.regrade(*cache)
    assert done.rewards == dict.fromkeys(done.lines, 1) | {"bad": 0}
    assert len(model.requests) == 12

    task.checks("rk.file_exists('absent')")
    done = batch.regrade(*cache, "--replay")
    assert (done.rewards["s0"], len(model.requests)) == (0.5, 12)
    kept = [file.read_bytes() for file in batch.out.rglob("*") if file.is_file()]
    assert not any(model.env["OPENAI_API_KEY"].encode() in content for content in kept)


def test_one_budget_holds_for_all_submissions(task, batch, model):
    task.tests({"quality.toml": JUDGE})
    batch.workspaces(**{f"s{number}": f"text {number}" for number in range(6)})
    usage = {"prompt_tokens": 100, "completion_tokens": 4000, "total_tokens": 4100}

    def script(request):
        message = {"role": "assistant", "content": json.dumps(request.verdict())}
        choice = {"index": 0, "finish_reason": "stop", "message": message}
        return Raw(200, {"model": "gpt-4o-mini", "choices": [choice], "usage": usage})

    model.script, price = script, 100 * 0.15e-6 + 4000 * 0.6e-6
    done = batch.regrade("--budget=0.02")
    assert 2 <= len(model.requests) <= 0.02 / price, done.output
    assert (done.rewards["s0"], done.rewards["s5"]) == (1, None)
    assert "--reward-budget=0.02" in done.lines["s5"]["errors"][0]


def test_an_agents_cli_is_installed_once_for_all_submissions(task, batch):
    npm = f"""\
        #!/bin/sh
        echo >> {task.folder}/cache/pytest-rewardkit/installs
        mkdir -p node_modules/.bin
        printf '#!/bin/sh\\necho 9.9.9' > node_modules/.bin/codex
        chmod +x node_modules/.bin/codex
    """
    write_files(task.folder, {"bin/npm": npm})
    (task.folder / "bin/npm").chmod(0o755)
    judge = '[judge]\njudge = "codex"\nversion = "9.9.9"\n[[criterion]]\ndescription = "Fine"'
    task.tests({"agent.toml": judge}).env |= {
        "PATH": f"{task.folder}/bin:/usr/bin:/bin",
        "XDG_CACHE_HOME": task.folder / "cache",
        "OPENAI_API_KEY": "dummy-key",
    }
    done = batch.workspaces(a="", b="").regrade()
    assert done.rewards == {"a": None, "b": None}  # the stand-in gives no verdict
    assert (task.folder / "cache/pytest-rewardkit/installs").read_text() == "\n"
