"""What an IDE does: discover with a plugin of its own, run one node id, and debug."""

import contextlib
import json
import subprocess

import pytest
from support.debugger import Debugger
from support.task import BIN, IMPORTS, write_files

TREE = {
    "pytest.ini": "[pytest]\nreward = true\nreward_workspace = ../app\n",
    "shared.py": IMPORTS
    + """@criterion(shared=True)
def rows(workspace, n):
    found = len((workspace / "rows.txt").read_text().split())
    return found == n
""",
    "size/checks.py": IMPORTS
    + """
rk.rows(3)

@criterion
def tidy(workspace):
    return True
""",
    "size/test_more.py": "\ndef test_plain(workspace):\n    assert workspace.exists()\n",
    "style.toml": """[judge]
files = ["rows.txt"]

[[criterion]]
name = "clear"
description = "It is clear"

[[criterion]]
description = "It is short"
""",
}
LISTING_PLUGIN = """
import json
def pytest_collection_finish(session):
    places = {item.nodeid: [item.location[0], item.location[1] + 1] for item in session.items}
    open("../found.json", "w").write(json.dumps(places))
"""


@pytest.fixture(autouse=True)
def _project(task):
    task.tests(TREE).work({"rows.txt": "a b c"})


def test_discovery_lists_each_criterion_at_its_line(task):
    write_files(task.folder, {"ide/ide_plugin.py": LISTING_PLUGIN})
    task.env["PYTHONPATH"] = task.folder / "ide"
    done = task.run([BIN / "pytest", "-p", "ide_plugin", "--collect-only"], cwd=task.tree)
    assert done.code == 0, done.output
    assert json.loads((task.folder / "found.json").read_text()) == {
        "size/checks.py::rows[3]": ["size/checks.py", 4],
        "size/checks.py::tidy": ["size/checks.py", 6],
        "size/test_more.py::test_plain": ["size/test_more.py", 2],
        "style.toml::clear": ["style.toml", 4],
        "style.toml::it_is_short": ["style.toml", 8],
    }


def test_a_breakpoint_in_a_shared_criterion_is_hit_when_one_item_runs(task, unused_tcp_port):
    command = [BIN / "python", "-m", "debugpy", "--listen", f"127.0.0.1:{unused_tcp_port}"]
    command += ["--wait-for-client", "-m", "pytest", "size/checks.py::rows[3]"]
    process = subprocess.Popen(
        command, cwd=task.tree, env=task.environment(), stdout=subprocess.PIPE, text=True
    )
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(process.kill)
        ide = cleanup.enter_context(contextlib.closing(Debugger(unused_tcp_port, process)))
        ide.ask("initialize", adapterID="debugpy", linesStartAt1=True, pathFormat="path")
        ide.send("attach", justMyCode=True)
        ide.event("initialized")
        source = {"path": str(task.tree / "shared.py")}
        ide.ask("setBreakpoints", source=source, breakpoints=[{"line": 6}])
        ide.ask("configurationDone")
        thread = ide.event("stopped")["threadId"]
        frame = ide.ask("stackTrace", threadId=thread)["stackFrames"][0]
        assert (frame["name"], frame["line"]) == ("rows", 6)
        assert ide.ask("evaluate", expression="found", frameId=frame["id"])["result"] == "3"
        ide.ask("continue", threadId=thread)
        assert any("1 passed" in line for line in process.stdout)
        ide.ask("disconnect")
        assert process.wait(timeout=120) == 0
