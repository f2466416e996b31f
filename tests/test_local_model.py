"""A real model grades an example. It is far too small to be right, so only shapes are asserted.

    REWARDKIT_TEST_GGUF=SmolLM2-135M-Instruct.gguf pytest -m opt_in tests/test_local_model.py

`llama-server` (conda-forge's `llama.cpp`) must be on PATH.
"""

import contextlib
import os
import shutil
import socket
import subprocess
import time
import urllib.request

import pytest
from support import documents
from support.panels import judge_file
from support.task import REPOSITORY, need

pytestmark = pytest.mark.opt_in
EXAMPLE = REPOSITORY / "examples/incident-report"
CONTEXT = 2048


@pytest.fixture(scope="module")
def llama():
    program = need(shutil.which("llama-server"), "llama-server on PATH")
    weights = need(os.environ.get("REWARDKIT_TEST_GGUF"), "a GGUF file in REWARDKIT_TEST_GGUF")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # Without the penalty, a model this small repeats itself until its reply is cut off.
    options = f"--port {port} -c {CONTEXT} -np 1 -n 400 --seed 1 --repeat-penalty 1.3 --no-webui"
    with subprocess.Popen([program, "-m", weights, *options.split()]) as server:
        try:
            while not is_ready(url := f"http://127.0.0.1:{port}"):
                assert server.poll() is None
                time.sleep(0.1)
            yield {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "unused"}
        finally:
            server.kill()


def is_ready(url):
    with contextlib.suppress(OSError), urllib.request.urlopen(f"{url}/health"):
        return True
    return False


def test_it_grades_the_incident_report(task, llama):
    task.tree, task.workspace = EXAMPLE / "tests", EXAMPLE / "workspaces/good"
    task.env |= llama
    graded = task.launch("--judge", "openai/smollm2")
    assert graded.reward == 1
    assert graded.criteria["clear"]["raw"] in (1, 2, 3, 4, 5)
    assert graded.criteria["prevention"]["raw"] in ("yes", "no")
    assert graded.details["quality"]["usage"]["output_tokens"] > 0
    assert "cost_usd" not in graded.details["quality"]["usage"]


def test_evidence_is_cut_to_what_it_turns_out_to_take(task, llama):
    task.work({"out/long.txt": documents.prose(100_000), "out/chart.png": documents.image()})
    task.tests({"j.toml": judge_file(judge="openai/smollm2", files=["out"])})
    task.env |= llama
    graded = task.launch()
    assert graded.reward in (0, 1)
    statuses = {found["path"]: found["status"] for found in graded.details["reward"]["evidence"]}
    assert statuses == {"out/chart.png": "left-out", "out/long.txt": "cut"}
