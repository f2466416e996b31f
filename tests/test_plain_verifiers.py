"""A bare pytest verifier, unedited, on the oldest and the newest pytest and Python."""

import json

import pytest
from support.task import tool

VERIFIER = """
import json, subprocess, sys, unittest
from pathlib import Path
import pytest

sys.path.insert(0, "APP")
from solution import double

@pytest.fixture(scope="module")
def result():
    return json.loads(Path("APP/result.json").read_text())

@pytest.mark.parametrize("n", [0, 2])
def test_doubles(n):
    assert double(n) == 2 * n

def test_result(result, tmp_path, capsys):
    assert result == {"ok": True}

def test_runs():
    subprocess.run([sys.executable, "solution.py"], check=True)

@pytest.mark.skip(reason="not part of this task")
def test_left_out():
    assert False

@pytest.mark.xfail(reason="known")
def test_known_gap():
    assert double("a") == 2

class TestErrors(unittest.TestCase):
    def test_refuses_none(self):
        with self.assertRaises(TypeError):
            double(None)

    def test_many(self):
        for n in (1, 7):
            with self.subTest(n=n):
                self.assertEqual(double(n), n + n)
"""
GOOD = {"solution.py": "def double(n): return n * 2", "result.json": '{"ok": true}'}
FLAWS = [
    {},
    {"solution.py": "def double(n): return n + 2"},
    {"solution.py": "def double(n): return 0 if n == 7 else n * 2"},
    {"solution.py": "def double(n:"},
    {"result.json": ""},
]


def counts(report):
    summary = json.loads(report.read_text())["results"]["summary"]
    report.unlink()
    return summary["passed"], summary["failed"]


@pytest.mark.parametrize("environment", ["oldest", "newest"])
def test_the_reward_is_what_the_exit_code_gave(task, environment):
    command = [tool(f"{environment}/bin/pytest"), f"--ctrf={task.folder}/ctrf.json", "-rA"]
    command += [task.tree / "test_outputs.py"]
    task.tests({"test_outputs.py": VERIFIER.replace("APP", str(task.workspace))})
    task.env["PYTHONDONTWRITEBYTECODE"] = "1"
    for flaw in FLAWS:
        bare = task.work(GOOD | flaw).run([*command, "-p", "no:rewardkit"])
        assert (bare.code == 0) == (not flaw), bare.output
        reported = counts(task.folder / "ctrf.json")
        graded = task.run([*command, f"--reward-out={task.out}"])
        assert (graded.rewards, graded.code) == ({"reward": int(not flaw)}, int(bool(flaw)))
        assert counts(task.folder / "ctrf.json") == reported


@pytest.mark.parametrize("environment", ["oldest", "newest"])
def test_checks_restarts_and_workers_work_there_too(task, environment):
    task.checks("""
        import os
        @criterion
        def dies(workspace): os._exit(0)
        @criterion
        async def waits(workspace): return 0.5
        rk.file_exists(".")
    """)
    for workers in ("0", "2"):
        command = task.pytest_command("-n", workers, f"--ctrf={task.folder}/ctrf.json")
        assert task.run([tool(f"{environment}/bin/pytest"), *command[1:]]).reward == 0.5
