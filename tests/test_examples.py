"""The examples, as they ship."""

import pytest
from support.harbor import run_job, trial_results
from support.task import REPOSITORY

EXAMPLES = REPOSITORY / "examples"


def grade(task, example, workspace):
    task.tree, task.workspace = (
        EXAMPLES / example / "tests",
        EXAMPLES / example / "workspaces" / workspace,
    )
    before = sorted((EXAMPLES / example).rglob("*"))
    task.env["PYTHONDONTWRITEBYTECODE"] = None
    graded = task.pytest()
    assert sorted((EXAMPLES / example).rglob("*")) == before
    return graded


def test_word_count(task):
    assert grade(task, "word-count", "good").rewards == {
        "reward": 1,
        "correctness": 1,
        "structure": 1,
    }
    assert grade(task, "word-count", "flawed").rewards == {
        "reward": 0.6875,
        "correctness": 0.75,
        "structure": 0.5,
    }


def test_incident_report_pays_for_its_judge_only_when_the_facts_are_right(task, model):
    flawed = grade(task, "incident-report", "flawed")
    assert flawed.rewards == {
        "reward": 0,
        "contract": 1,
        "diagnosis": 0.6,
        "evidence": 0.1667,
        "soft_score": 0.5889,
    }
    assert not model.requests
    good = grade(task, "incident-report", "good")
    assert (good.reward, good.rewards["soft_score"], good.rewards["quality"]) == (1, 1, 0.5)


@pytest.mark.parametrize(("agent", "reward"), [("oracle", 1), ("nop", 0)])
def test_harbor_grades_word_count_through_its_test_sh(tmp_path, agent, reward):
    (trial,) = trial_results(run_job(EXAMPLES / "word-count", tmp_path, agent))
    assert trial["exception_info"] is None
    assert trial["verifier_result"]["rewards"]["reward"] == reward
