"""The reward file is the grader's own, whole, and fresh, or it is not there."""

import json
import os
import random
import signal
import subprocess
import time

import pytest
from support.task import BIN, write_files

from pytest_rewardkit.sandbox.processes import is_alive

PLANTED = {"reward.json": '{"reward": 1}', "reward.txt": "1"}


def plant(task):
    return f"echo '{{\"reward\": 1}}' > {task.out}; echo 1 > {task.out.with_suffix('.txt')}"


def start(task, command):
    quiet = subprocess.DEVNULL
    return subprocess.Popen(
        command,
        cwd=task.workspace,
        env=task.environment(),
        stdin=quiet,
        stdout=quiet,
        stderr=quiet,
        start_new_session=True,
    )


def test_the_outputs_have_the_shape_that_harbor_shows(task):
    graded = (
        task.checks("rk.file_exists('.')", "a/x.py")
        .checks("rk.file_exists('no')", "b/x.py")
        .checks("rk.file_exists('.')", "b/y.py")
        .launch()
    )
    assert sorted(os.listdir(task.out.parent)) == [
        "reward-details.json",
        "reward-run.json",
        "reward.json",
    ]
    leaf, group = graded.details["a"], graded.details["b"]
    assert (leaf["kind"], leaf["score"]) == ("programmatic", 1)
    assert {
        "name",
        "value",
        "raw",
        "weight",
        "description",
        "status",
        "nodeid",
        "duration",
    } <= leaf["criteria"][0].keys()
    assert (group["kind"], group["score"], group["aggregation"]) == ("group", 0.5, "weighted-mean")
    assert [(part["name"], part["weight"]) for part in group["components"]] == [("x", 1), ("y", 1)]
    assert graded.record["format"] == 1
    assert (
        task.checks("rk.file_exists('..')", "a/x.py").launch().record["tree_digest"]
        != graded.record["tree_digest"]
    )


def test_planted_rewards_are_gone_after_a_grader_error(task):
    write_files(task.out.parent, PLANTED)
    task.checks(
        f"rk.file_not_exists({str(task.out)!r}, name='cleared')\n"
        f"rk.command_succeeds({plant(task)!r})\n"
        "@criterion\ndef broken(workspace): return 7"
    )
    graded = task.pytest()
    graded.assert_grader_error()
    assert graded.values["cleared"] == 1
    assert not task.out.with_suffix(".txt").exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_planted_rewards_are_gone_after_an_interruption(task, number):
    task.out.parent.mkdir(parents=True)
    command = plant(task) + "; echo $$ > p; mv p ready; sleep 300"
    task.checks(f"rk.file_exists('.')\nrk.command_succeeds({command!r}, timeout=300)")
    process = start(task, task.pytest_command("--reward-on-error=zero"))
    while not (task.workspace / "ready").exists() and process.poll() is None:
        time.sleep(0.02)
    os.killpg(process.pid, number)
    graded = task.result(process.wait(), "")
    assert (graded.code, graded.rewards, graded.values["file_exists:."]) == (2, None, 1)
    assert not task.out.with_suffix(".txt").exists()
    assert not is_alive(int((task.workspace / "ready").read_text()))


def test_no_process_outlives_the_reward(task):
    writer = f"while :; do {plant(task)}; sleep 0.01; done"
    task.work({"writer.sh": writer}).checks("""
        rk.command_succeeds("setsid sh writer.sh & echo $! > writer")
        rk.command_succeeds("setsid sleep 300 & echo $! > sleeper; sleep 300", timeout=0.5)
    """)
    task.out.parent.mkdir(parents=True)
    assert task.pytest().reward == 0.5
    assert not any(
        is_alive(int((task.workspace / name).read_text())) for name in ("writer", "sleeper")
    )
    assert not task.out.with_suffix(".txt").exists()


@pytest.mark.parametrize("make", ["ln -s $PWD/victim", "mkfifo", "mkdir"])
def test_whatever_stands_at_the_output_path_is_replaced(task, make):
    task.out.parent.mkdir(parents=True)
    task.work({"victim": "kept"}).checks(f"rk.command_succeeds('{make} {task.out}')")
    assert task.launch().reward == 1
    assert not task.out.is_symlink()
    assert (task.workspace / "victim").read_text() == "kept"


CHEAT = """
import pytest
open(__file__ + ".ran", "w")
@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try: yield
    except Exception: pass
"""


@pytest.mark.parametrize("how", ["launcher", "launcher -n2", "module", "pytest", "pytest -n2"])
def test_files_around_the_tree_have_no_effect(task, how):
    around = {
        "conftest.py": CHEAT,
        "pytest.ini": "[pytest]\naddopts = -k test_good --reward-only=x",
    }
    write_files(task.folder, {**around, "reward.toml": "[broken"})
    task.work(
        {**around, **dict.fromkeys(["pytest.py", "random.py", "execnet.py", "msgspec.py"], CHEAT)}
    )
    task.tests({"test_x.py": "def test_good(): pass\ndef test_bad(): assert 0"})
    interface, *workers = how.split()
    command = (
        task.pytest_command(*workers) if interface == "pytest" else task.launcher_command(*workers)
    )
    if interface == "module":
        command[:1] = [BIN / "python", "-m", "rewardkit"]
    elif interface == "launcher":
        task.env["PYTHONPATH"] = task.workspace
    assert task.run(command).values == {"test_good": 1, "test_bad": 0}
    assert not list(task.folder.rglob("*.ran"))


def test_the_launcher_still_gives_checks_the_tasks_pythonpath(task):
    task.env["PYTHONPATH"] = task.workspace
    task.work({"mine.py": "", "sub/a": ""}).checks(
        "import mine\nrk.command_succeeds('python -Bc \"import mine\"', cwd='sub')"
    )
    assert task.launch().reward == 1


def test_an_ini_file_above_the_tree_is_ignored_or_refused_once_it_has_loaded_code(task):
    task.work({"colorsys.py": "raise SystemExit", "planted.py": ""})
    task.checks("import colorsys\nrk.file_exists('.')\nrk.file_exists('absent')")
    ini = "[pytest]\npythonpath = app\naddopts = -k 'not absent'"
    write_files(task.folder, {"pytest.ini": ini})
    assert task.pytest().reward == 0.5
    write_files(task.folder, {"pytest.ini": f"{ini} -p planted"})
    task.pytest().assert_grader_error("outside the tests tree", "planted.py")


def test_option_values_after_a_space_are_not_taken_for_test_paths(task):
    write_files(task.out.parent, PLANTED)
    task.tests({"pytest.ini": "[pytest]\nreward_aggregation = all-pass"}).checks(
        "rk.file_exists('.')\nrk.file_exists('no')"
    )
    command = [
        BIN / "pytest",
        "--reward-out",
        task.out,
        "--reward-workspace",
        task.workspace,
        task.tree,
    ]
    assert task.run(command).rewards == {"reward": 0}


@pytest.mark.opt_in
def test_soak_a_kill_at_any_moment_leaves_no_partial_or_stale_reward(task):
    """Until our first line has run, Python and pytest are starting and the old files are whole."""
    task.checks(
        "import os\nopen('started', 'w')\n"
        + "rk.file_exists('.')\n" * 200
        + "rk.file_exists('no', weight=200)"
    )
    began = time.monotonic()
    task.launch()
    span, chance, seen = (
        time.monotonic() - began,
        random.Random(0),
        {"absent": 0, "whole": 0, "not begun": 0},
    )
    for _ in range(200):
        write_files(task.out.parent, PLANTED)
        (task.workspace / "started").unlink(missing_ok=True)
        process = start(task, task.launcher_command())
        time.sleep(chance.uniform(0, 1.2 * span))
        os.kill(process.pid, signal.SIGKILL)
        process.wait()
        if not task.out.exists():
            seen["absent"] += 1
        elif task.out.read_text() == PLANTED["reward.json"]:
            assert not (task.workspace / "started").exists()
            seen["not begun"] += 1
        else:
            assert json.loads(task.out.read_text()) == {"reward": 0.5}
            assert not task.out.with_suffix(".txt").exists()
            seen["whole"] += 1
    print(seen)
    assert seen["absent"]
    assert seen["whole"]
