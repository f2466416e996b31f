"""Each template, written by `init` and graded by the command in its own test.sh."""

import json
import os

import pytest
from support.task import BIN, REPOSITORY, need

SERVER = """
import http.server, os
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path == "/health" else STATUS)
        self.end_headers()
        self.wfile.write(b"ok")
http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""
CALCULATOR = """
import sys
def add(a, b): return a + b
if __name__ == "__main__": print(add(*map(int, sys.argv[1:])))
"""
CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Kenya": "Nairobi", "Peru": "Lima"}


def calling(tool):
    call = {"function_name": tool, "arguments": {"command": "pytest -q"}}
    steps = [{"source": "agent", "tool_calls": [call]}]
    return {"../logs/agent/trajectory.json": json.dumps({"steps": steps})}


# By template: a good workspace, what makes it flawed, and the reward of that.
CASES = {
    "all-pass": ({"answer.txt": "42\n"}, {"answer.txt": "41"}, 0),
    "partial-credit": (
        {"capitals.json": json.dumps(CAPITALS), "NOTES.md": "Source: an atlas"},
        {"capitals.json": json.dumps({**CAPITALS, "Peru": "Cusco"})},
        0.85,
    ),
    "gate": ({"report.md": "# Findings"}, {"report.md": "untitled"}, 0.125),
    "service": (
        {"server.py": SERVER.replace("STATUS", "404")},
        {"server.py": SERVER.replace("STATUS", "200")},
        0.75,
    ),
    "worker": ({"calculator.py": CALCULATOR}, {"calculator.py": CALCULATOR.replace("+", "-")}, 0),
    "trajectory": (calling("Bash"), calling("WebSearch"), 0.3333),
    "ide": ({"prices.csv": "name,price\npear,2"}, {"prices.csv": "price\n2"}, 0.5),
}


def init(task, *arguments):
    return task.run([BIN / "pytest-rewardkit", "init", task.tree, *arguments])


def test_every_template_has_a_case_and_is_listed(task):
    shipped = set(os.listdir(REPOSITORY / "conftest_templates")) - {"_common"}
    assert shipped == CASES.keys()
    listed = init(task, "--help").output
    assert all(f"\n  {name} " in listed for name in shipped)


@pytest.mark.parametrize("name", CASES)
def test_a_template_tells_good_from_flawed_from_nothing(task, model, name):
    need(name != "worker" or os.geteuid() == 0, "root")
    good, flaw, lower = CASES[name]
    assert init(task, "--template", name).code == 0
    assert os.access(task.tree / "test.sh", os.X_OK)
    script = (task.tree / "test.sh").read_text().strip() + f" --trajectory {task.trajectory}"
    for place in ("/tests", "/app", "/logs/verifier"):
        script = script.replace(f" {place}", f" {task.folder}{place}")
    for files, reward in (({}, 0), (good, 1), (flaw, lower)):
        graded = task.work(files).run(["bash", "-c", script])
        assert graded.reward == reward, graded.output
        assert "warning" not in graded.output
    assert len(model.requests) == (name == "gate")


def test_the_ide_template_runs_with_no_flags(task):
    init(task, "--template", "ide")
    assert "2 passed" in task.run([BIN / "pytest"], cwd=task.tree).output


def test_init_overwrites_nothing(task):
    task.tests({"test.sh": "mine"})
    done = init(task)
    assert (done.code, os.listdir(task.tree)) == (2, ["test.sh"])
    assert "test.sh" in done.output
    assert (task.tree / "test.sh").read_text() == "mine"
