"""Trials and jobs: those of the real Harbor, and the odd ones in its layout."""

import json
import shutil

import pytest
from support.batch import Batch, snapshot, trajectory
from support.harbor import run_job, trial_results
from support.hosts import hosted, need_mounts
from support.task import IMPORTS, tool, write_files

from pytest_rewardkit.batch.submissions import find_submissions
from pytest_rewardkit.errors import ConfigError

TEST_SH = "#!/bin/bash\npytest --reward-out=/logs/verifier/reward.json {} /tests\n"
APP = ("/app", "artifacts/app", "directory", "ok")


@pytest.fixture
def batch(task):
    need_mounts()
    return Batch(task)


def write_task(folder, settings, files):
    own = {"task.toml": f'version = "1.0"\n{settings}', "environment/Dockerfile": "FROM scratch"}
    write_files(folder, own | files)
    return folder


def test_a_real_job_gets_the_same_rewards_and_an_edit_shows_where_it_bites(task, batch, tmp_path):
    work = f"""
        [ $TURN = 0 ] && exit
        echo $TURN > /app/count.txt
        [ $TURN != 2 ] && mkdir /output && echo done > /output/status.txt
        [ $TURN != 3 ] && echo '{trajectory("Bash")}' > /logs/agent/trajectory.json
        echo note > /logs/artifacts/note.txt
    """
    limit = IMPORTS + "rk.command_succeeds('[ $(cat /app/count.txt) -le {} ]', name='small')"
    folder = write_task(
        tmp_path / "count",
        'artifacts = ["/app", { source = "/output/status.txt", destination = "status.txt" }]',
        {
            "instruction.md": work,
            "tests/test.sh": TEST_SH.format("--reward-aggregation=weighted-mean"),
            "tests/result/limit.py": limit.format(4),
            "tests/manner/tools.py": IMPORTS + "rk.trajectory_tool_used('Bash')",
            "tests/manner/test_files.py": """
                def test_status():
                    assert open("/output/status.txt").read() == "done\\n"

                def test_note():
                    assert open("/logs/artifacts/note.txt").read() == "note\\n"
            """,
        },
    )
    job, task.tree = run_job(folder, tmp_path / "jobs", "turns", attempts=5), folder / "tests"
    recorded = {one["trial_name"]: one["verifier_result"]["rewards"] for one in trial_results(job)}
    assert sorted(one["reward"] for one in recorded.values()) == [0, 0.75, 0.875, 1, 1]
    before = snapshot(job)

    done = batch.regrade(submissions=[job])
    for field in ("rewards", "previous"):
        assert {name: line[field] for name, line in done.lines.items()} == recorded, done.output
    assert done.section("Rewards changed for 0 of 5 ") == [] and "Criteria" not in done.output

    write_files(task.tree, {"result/limit.py": limit.format(2)})
    counts = {file.parents[2].name: int(file.read_text()) for file in job.glob("*/*/app/count.txt")}
    bitten = sorted(name for name, count in counts.items() if count > 2)
    assert len(bitten) == 2
    for out in (batch.out, tmp_path / "fresh"):  # against the last regrade, and Harbor
        batch.out = out
        edited = batch.regrade("--html", tmp_path / "report.html", submissions=[job])
        named = edited.section("Rewards changed for 2 of 5 ")
        assert [entry.partition(":")[0] for entry in named] == bitten
        assert edited.section("Criteria that changed") == ["result/limit.py::small: 2 down"]
    assert bitten[0] in (tmp_path / "report.html").read_text()
    assert snapshot(job) == before


def test_each_step_of_a_real_trial_is_graded_by_its_own_tree(task, batch, tmp_path):
    files = {}
    for step, checks in {"draft": ["draft"], "final": ["final", "never"]}.items():
        files |= {
            f"steps/{step}/instruction.md": f"echo {step} > /app/out.txt",
            f"steps/{step}/tests/test.sh": TEST_SH.format(""),
            f"steps/{step}/tests/checks.py": IMPORTS
            + "".join(f"rk.file_contains('/app/out.txt', {word!r})\n" for word in checks),
        }
    settings = 'artifacts = ["/app"]\n[[steps]]\nname = "draft"\n[[steps]]\nname = "final"'
    folder = write_task(tmp_path / "essay", settings, files)
    job = run_job(folder, tmp_path / "jobs", "turns")
    (name,) = (result["trial_name"] for result in trial_results(job))
    for step, reward in {"draft": 1, "final": 0.5}.items():
        task.tree, batch.out = folder / "steps" / step / "tests", tmp_path / step
        done = batch.regrade(submissions=[job])
        assert done.rewards == {f"{name}/{step}": reward}
        assert done.section("Rewards changed for 0 of 1 ") == []

    write_files(folder, {"tests/helpers.py": ""})
    for tree in (task.tree, folder / "tests"):
        with pytest.raises(ConfigError, match="Copy both into one tree"):
            find_submissions([job], tree)
    shutil.rmtree(folder / "steps")
    steps = find_submissions([job], folder / "tests")
    assert [(step.name, step.previous["reward"]) for step in steps] == [
        (f"{name}/draft", 1),
        (f"{name}/final", 0.5),
    ]


@pytest.mark.parametrize("host", ["root", "docker"])
def test_what_harbor_did_not_save_is_no_zero_and_what_the_agent_did_not_write_is(host):
    with hosted(host) as task:
        task.tests({"test_a.py": "def test_a():\n    assert open('out.txt').read() == 'yes'"})
        batch, file = Batch(task), ("/app/out.txt", "artifacts/out.txt", "file")
        batch.trial("whole", {"artifacts/app/out.txt": "yes"}, [APP])
        batch.trial("renamed", {"artifacts/w/out.txt": "yes"}, [("/app/", "artifacts/w", *APP[2:])])
        batch.trial("one_file", {"artifacts/out.txt": "yes"}, [(*file, "ok")])
        batch.trial("unwritten", {}, [(*file, "failed")])
        batch.trial("empty", {}, [APP])
        batch.trial("undeclared", {"agent/log.txt": ""})
        batch.trial("failed", {"artifacts/app/part": ""}, [(*APP[:3], "failed")])
        batch.trial("pruned", {}, [(*file, "ok")])
        batch.trial("damaged", {"artifacts/app/out.txt": "yes", "artifacts/manifest.json": "[{"})
        done = batch.regrade()
        causes = {
            "undeclared": 'Declare artifacts = ["/app"]',
            "empty": "has no saved /app",
            "failed": "Harbor failed to save /app",
            "pruned": "is no longer there",
            "damaged": "manifest.json",
        }
        scored = {"whole": 1, "renamed": 1, "one_file": 1, "unwritten": 0}
        assert done.rewards == scored | dict.fromkeys(causes)
        for name, cause in causes.items():
            assert cause in done.lines[name]["errors"][0]


def test_a_tree_of_other_artifacts_needs_no_workspace(task, batch):
    task.tests({"test_a.py": "def test_a():\n    assert open('/out/a').read() == 'yes'"})
    file = ("/out/a", "artifacts/out/a", "file", "ok")
    batch.trial("honest", {"artifacts/out/a": "yes"}, [file])
    link = batch.trial("link", {"artifacts/out/key": "yes"}, [file]) / "artifacts/out/a"
    link.symlink_to("key")  # which was not saved, and is not followed on this machine
    assert batch.regrade().rewards == {"honest": 1, "link": 0}


def test_a_trial_that_the_peer_graded_is_compared_criterion_by_criterion(task, batch):
    checks = "rk.file_exists('out.txt')\nrk.file_contains('out.txt', {!r}, name='word')"
    task.checks(checks.format("red"), "a/checks.py").checks("rk.file_exists('x')", "a/more.py")
    trial = batch.trial("t", {"artifacts/app/out.txt": "red"}, [APP], rewards={"a": 0.5})
    places = ["--workspace", trial / "artifacts/app", "--output", trial / "verifier/reward.json"]
    task.run([tool("peer/bin/rewardkit"), task.tree, *places])
    assert json.loads((trial / "verifier/reward.json").read_text()) == {"a": 0.5}
    odd = {"artifacts/app/out.txt": "blue", "verifier/reward-details.json": '{"a": [1]}'}
    batch.trial("odd", odd, [APP], rewards={"a": 0.500001})
    task.checks(checks.format("blue"), "a/checks.py")
    done = batch.regrade()
    assert done.section("Rewards changed for 1 of 2 ") == ["t: a 0.5 -> 0.25"]
    assert done.section("Criteria that changed") == ["a/checks.py::word: 1 down"]


def test_a_job_is_of_one_task_and_may_be_unfinished(batch):
    job = batch.saved
    write_files(job, {"config.json": "{}", "result.json": '{"n_total_trials": 3}'})
    with pytest.raises(ConfigError, match="no trials"):
        find_submissions([job])
    batch.trial("a", {}, rewards={"reward": 1})
    write_files(job, {"b/config.json": '{"trial_name": "b"}', "b/agent/log.txt": ""})
    found = find_submissions([job])
    assert [(one.name, one.previous) for one in found] == [("a", {"reward": 1}), ("b", None)]
    shutil.copytree(job, jobs := job.with_name("jobs") / "nightly")
    with pytest.raises(ConfigError, match="a folder of jobs"):
        find_submissions([jobs.parent])
    (job / "result.json").unlink()
    assert find_submissions([job]) == found
    batch.trial("c", {}, task_name="other")
    with pytest.raises(ConfigError, match=r"several tasks \(other, task\)"):
        find_submissions([job])
