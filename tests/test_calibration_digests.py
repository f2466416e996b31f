"""What makes a rubric another one, and which sessions a judge needs."""

import pytest

from pytest_rewardkit.batch.calibration import labels, rows
from pytest_rewardkit.batch.calibration.sessions import Sessions
from pytest_rewardkit.batch.calibration.subjects import Catalogue
from pytest_rewardkit.batch.script import Script
from pytest_rewardkit.batch.submissions import Submission
from pytest_rewardkit.settings import Settings
from pytest_rewardkit.tree.digests import rubric_digest
from pytest_rewardkit.tree.layout import scan

JUDGE = """
[judge]
reference = "answers"
prompt_template = "../prompt.md"
files = ["out.txt", "/tests/*.json", "/tests/data/**/*.csv"]
[[criterion]]
name = "right"
description = "It is right"
"""
TREE = {
    "quality/judge.toml": JUDGE,
    "quality/answers/one.txt": "1",
    "prompt.md": "{criteria}",
    "truth.json": "{}",
    "data/rows.csv": "",
}


@pytest.mark.parametrize(
    ("file", "content", "differs"),
    [
        ("quality/judge.toml", JUDGE.replace("is right", "is wrong"), True),
        ("quality/judge.toml", JUDGE.replace("[judge]", '[judge]\njudge = "openai/o3"'), True),
        ("quality/answers/one.txt", "2", True),
        ("quality/answers/two.txt", "", True),
        ("prompt.md", "Be strict. {criteria}", True),
        ("truth.json", "[]", True),
        ("data/rows.csv", "1", True),
        ("data/deep/rows.csv", "1", True),
        ("quality/judge.toml", "# a comment\r\n" + JUDGE.replace(" = ", "="), False),
        ("quality/answers-old.txt", "", False),
        ("quality/out.txt", "", False),
        ("checks.py", "", False),
    ],
)
def test_a_rubric_is_its_meaning_with_what_it_names_in_the_tree(task, file, content, differs):
    before = rubric_digest(scan(task.tests(TREE).tree), "quality/judge.toml")
    after = rubric_digest(scan(task.tests({file: content}).tree), "quality/judge.toml")
    assert (before != after) == differs


def test_an_agent_runs_after_the_checks_and_its_files_are_not_perturbed(task):
    questions = 'criterion = [{name = "%s", description = "d"}, {description = "e"}]\n'
    task.tests(
        {
            "agent.toml": questions % "explored" + 'judge = {judge = "claude-code"}',
            "llm.toml": questions % "read" + 'judge = {files = ["out.txt"]}',
        }
    )
    (file := task.folder / "labels.csv").write_text(
        "submission,criterion,label\na,explored,1\nb,read,1"
    )
    given = [Submission(name=name, workspace=task.workspace, trajectory=file) for name in "ab"]
    paired, layout = labels.with_submissions(rows.read_rows(file), given, file), scan(task.tree)
    subjects = Catalogue(Settings(), layout, Script(), task.workspace).resolve(paired)
    jobs = Sessions(layout, Script(), task.logs).plan(labels.cases_of(paired, subjects), 1, True)
    of_agent, of_llm = ([job for job in jobs if job.submission == each] for each in given)
    assert [job.overrides.get("perturbation") for job in of_agent] == [None, "order"]
    assert all((job.script.files, job.left_out) == ([], ["llm.toml"]) for job in of_agent)
    assert [job.script.files for job in of_llm] == [["llm.toml"]] * 5
