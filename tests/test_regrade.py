"""regrade's files, its summary, and going on from an earlier run."""

import json
import os
import pty
import signal
import subprocess
import termios
from contextlib import suppress

import pytest
from support.batch import Batch, wait_for
from support.hosts import need_mounts
from support.task import write_files

from pytest_rewardkit.sandbox.processes import descendants, is_alive

TWO_CHECKS = "rk.file_exists('out.txt')\nrk.file_contains('out.txt', {!r}, name='word')"
# It waits for ever while $HOLD is set, at the submission whose out.txt says "hold".
HOLDING = """
    import os, time

    @criterion
    def held(workspace):
        if os.environ.get("HOLD") and (workspace / "out.txt").read_text() == "hold":
            open("/logs/verifier/holding", "w").close()
            time.sleep(600)
        return True
"""


@pytest.fixture
def batch(task):
    need_mounts()
    return Batch(task)


def graded_at(batch):
    files = batch.out.glob("submissions/*/reward-run.json")
    return {file.parent.name: file.stat().st_mtime_ns for file in files}


def test_a_line_a_row_and_the_usual_outputs_for_each(task, batch):
    task.checks(TWO_CHECKS.format("red"))
    done = batch.workspaces(good="red", half="blue", empty={}).regrade()
    assert (done.code, done.rewards) == (0, {"good": 1, "half": 0.5, "empty": 0})
    line = done.lines["half"]
    assert line | {"grader": "", "stamp": ""} == {
        "format": 1,
        "submission": "half",
        "status": "scored",
        "rewards": {"reward": 0.5},
        "previous": None,
        "folder": "submissions/half",
        "errors": [],
        "not_scored": [],
        "criteria": {
            "checks.py::file_exists:out.txt": {"value": 1, "status": "scored"},
            "checks.py::word": {"value": 0, "status": "scored"},
        },
        "previous_criteria": {},
        "grader": "",
        "stamp": "",
    }
    task.workspace = batch.saved / "half"
    folder = batch.out / line["folder"]
    assert json.loads((folder / "reward.json").read_text()) == task.launch().rewards
    assert {"reward-details.json", "reward-run.json"} < {file.name for file in folder.iterdir()}
    assert [(row["submission"], row["reward"], row["checks.py::word"]) for row in done.rows] == [
        ("empty", "0.0", "0.0"),
        ("good", "1.0", "1.0"),
        ("half", "0.5", "0.0"),
    ]


def test_an_edit_regrades_all_and_the_summary_names_what_changed(task, batch):
    task.checks(TWO_CHECKS.format("red"))
    batch.workspaces(both="red blue", down="red", neither="", up="blue").regrade()
    task.checks(TWO_CHECKS.format("blue") + "\nrk.file_exists('new', weight=0)")
    done = batch.regrade()
    assert done.section("Rewards changed for 2 of 4 ") == [
        "down: reward 1 -> 0.5",
        "up: reward 0.5 -> 1",
    ]
    assert done.section("Criteria that changed") == [
        "checks.py::file_exists:new: 4 newly scored",
        "checks.py::word: 1 down, 1 up",
    ]
    assert [row["changed"] for row in done.rows] == ["no", "yes", "no", "yes"]

    # A tree that is broken for a while loses nothing that was graded.
    task.checks("def broken(:")
    broken = batch.regrade()
    assert (broken.code, set(broken.rewards.values())) == (2, {None})
    assert "Rewards changed" not in broken.output
    (cause,) = broken.section("Grader errors")
    assert cause.startswith("both, down, neither, and 1 more: checks.py:3: syntax error")
    task.checks(TWO_CHECKS.format("blue"))
    assert batch.regrade().section("Rewards changed for 0 of 4 ") == []


def test_means_have_denominators_and_errors_are_not_zeros(task, batch):
    task.checks("rk.file_contains('out.txt', 'open')", "gate/checks.py")
    task.tests({"reward.toml": "[requires]\nquality = ['gate']"}).checks(
        """
        @criterion
        def rated(workspace):
            text = (workspace / "out.txt").read_text()
            if "outage" in text:
                raise rk.GraderError("the rater is down")
            return "good" in text
        """,
        "quality/checks.py",
    )
    batch.workspaces(bad="open", closed="", error="open outage", good="open good")
    done = batch.regrade()
    assert done.section("Submissions: 4, scored: 3, grader errors: 1") == [
        "gate: mean 0.6667 over 3 scored; 1 at zero, 0 not scored",
        "quality: mean 0.5000 over 2 scored; 1 at zero, 1 not scored",
    ]
    assert done.code == 2 and "the rater is down" in done.section("Grader errors")[0]
    assert [(row["status"], row["quality"]) for row in done.rows] == [
        ("scored", "0.0"),
        ("scored", ""),
        ("grader-error", ""),
        ("scored", "1.0"),
    ]
    assert done.lines["closed"]["not_scored"] == ["quality"]

    anyway = batch.regrade("--on-error=zero")
    assert anyway.code == 0
    assert anyway.section("Submissions: 4")[1] == (
        "quality: mean 0.3333 over 3 scored; 1 at zero, 1 not scored, "
        "1 published after a grader error"
    )


@pytest.mark.parametrize(
    ("number", "arguments"),
    [(signal.SIGINT, []), (signal.SIGKILL, []), (signal.SIGINT, ["-n", "2"])],
)
def test_an_interrupted_run_goes_on_where_it_was(task, batch, number, arguments):
    task.checks(HOLDING).env["HOLD"] = "yes"
    batch.workspaces(a="", b="", c="", d="hold")
    process, results = batch.start(*arguments), batch.out / "results.jsonl"
    wait_for((batch.out / "submissions/d/holding").exists)
    wait_for(lambda: results.read_text().count("\n") == 3)
    batch.regrade().assert_refused("another regrade")
    started = descendants(process.pid)
    os.killpg(process.pid, number)
    stopped = batch.finish(process)
    wait_for(lambda: not any(map(is_alive, started)))
    assert stopped.rewards == {"a": 1, "b": 1, "c": 1}
    if number == signal.SIGINT:
        assert (stopped.code, len(stopped.rows)) == (130, 3), stopped.output
        assert "Traceback" not in stopped.output

    with results.open("a") as file:
        file.write('{"format": 1, "submission": "d", "sta')
    before, task.env["HOLD"] = graded_at(batch), None
    before.pop("d", None)
    done = batch.regrade()
    assert done.rewards == dict.fromkeys("abcd", 1) and "3 of 4 are graded" in done.output
    assert before.items() < graded_at(batch).items()
    assert sorted(os.listdir(batch.out / "submissions")) == list("abcd")


def test_resuming_grades_only_what_may_have_changed(task, batch):
    task.checks("""
        import os

        @criterion
        def says_yes(workspace):
            if (text := (workspace / "out.txt").read_text()) == os.environ.get("OUTAGE"):
                raise rk.GraderError("outage")
            return text == "yes"

        rk.file_exists("out.txt")
    """)
    task.env["OUTAGE"] = "bad"
    batch.workspaces(edited="not", failed="bad", same="yes").regrade()
    before, task.env["OUTAGE"] = graded_at(batch), None
    done = batch.workspaces(edited="yes", added="yes").regrade("--max-concurrent-llm=3")
    assert done.rewards == {"same": 1, "added": 1, "edited": 1, "failed": 0.5}
    assert [name for name, at in graded_at(batch).items() if before.get(name) == at] == ["same"]
    other = batch.regrade("--aggregation=all-pass")
    assert other.section("Rewards changed for 1 of 4") == ["failed: reward 0.5 -> 0"]


def test_a_tree_that_is_edited_midway_gives_no_mixed_results(task, batch):
    task.checks("""
        import os, time

        @criterion
        def held(workspace):
            open("/logs/verifier/holding", "w").close()
            while (workspace / "hold").exists() and os.path.exists("/logs/verifier/holding"):
                time.sleep(0.02)
            return True
    """)
    process = batch.workspaces(a={"hold": ""}, b="").start()
    wait_for((holding := batch.out / "submissions/a/holding").exists)
    task.checks("rk.file_exists('absent')", "more.py")
    holding.unlink()
    done = batch.finish(process)
    assert done.rewards == {"a": 1, "b": None}
    assert not (batch.out / "submissions/b/reward.json").exists()


def test_a_session_that_never_ends_is_a_grader_error(task, batch):
    # Ten minutes are too long for a test.
    shorter = (
        "import pytest_rewardkit.batch.jobs as jobs\n"
        "assert jobs.DEFAULT_LIMIT_SECONDS == 600\njobs.DEFAULT_LIMIT_SECONDS = 1"
    )
    write_files(task.folder, {"site/sitecustomize.py": shorter})
    task.checks(HOLDING).env |= {"HOLD": "yes", "PYTHONPATH": task.folder / "site"}
    done = batch.workspaces(a="hold").regrade()
    assert done.rewards == {"a": None} and "Set --timeout or --deadline" in done.output


def test_a_terminal_gets_a_progress_bar(task, batch):
    task.checks("rk.file_exists('out.txt')")
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    command = batch.workspaces(a="", b="").command()
    with subprocess.Popen(command, env=task.environment(), stdout=theirs, stderr=theirs):
        os.close(theirs)
        shown = b""
        with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while chunk := terminal.read(4096):
                shown += chunk
    assert b"0/2 [" in shown and b"Submissions: 2" in shown


def test_a_failed_submission_that_is_no_longer_named_fails_no_later_run(task, batch):
    task.checks("""
        @criterion
        def readable(workspace):
            if (workspace / "out.txt").read_text():
                raise rk.GraderError("the grader is broken")
            return True
    """)
    assert batch.workspaces(good="", broken="x").regrade().code == 2
    done = batch.regrade(submissions=[batch.saved / "good"])
    assert (done.code, done.rewards) == (0, {"good": 1})


def test_a_criterion_that_errors_everywhere_is_pointed_out(task, batch):
    task.checks("rk.file_exists('out.txt')").checks("misspelt\nrk.file_exists('.')", "typo.py")
    (named,) = batch.workspaces(a="1", b="2").regrade().section("Errored in every submission")
    assert "typo.py" in named
