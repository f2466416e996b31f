"""The Python API, and the launcher with several trees."""

import asyncio
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.task import BIN, IMPORTS, write_files

import pytest_rewardkit as rk

COUNTING = """
import counter
@criterion
def is_the_first_run(workspace):
    counter.runs += 1
    return counter.runs == 1
rk.file_exists("there")
"""


def run(task, **options):
    return rk.run(task.tree, **{"workspace": task.workspace, "output": task.out, **options})


def test_run_carries_nothing_over_and_works_from_threads_and_loops(task):
    task.checks(COUNTING).tests({"counter.py": "runs = 0"})
    before = dict(os.environ), os.getcwd(), list(sys.path)
    assert run(task) == json.loads(task.out.read_text()) == {"reward": 0.5}
    task.work({"there": ""})
    with ThreadPoolExecutor(2) as pool:
        outputs = [task.folder / name / "reward.json" for name in "ab"]
        assert list(pool.map(lambda out: run(task, output=out), outputs)) == [{"reward": 1}] * 2

    async def in_a_loop():
        return run(task, max_concurrent_programmatic=1, aggregation="all-pass")

    assert asyncio.run(in_a_loop()) == {"reward": 1}
    assert (dict(os.environ), os.getcwd(), sys.path) == before
    assert "counter" not in sys.modules


def test_run_survives_the_submission_and_raises_for_the_grader(task):
    task.checks("import os\n@criterion\ndef exits(workspace): os._exit(0)\nrk.file_exists('.')")
    assert run(task) == {"reward": 0.5}
    task.checks("rk.file_exits('.')")
    with pytest.raises(rk.GraderError, match="Did you mean 'file_exists'"):
        run(task)
    assert not task.out.exists()
    with pytest.raises(TypeError, match="Did you mean 'timeout'"):
        run(task, timout=1)


def test_a_check_file_can_call_run_on_another_tree(task):
    write_files(task.folder, {"inner/checks.py": IMPORTS + "rk.file_exists('absent')"})
    task.checks(f"""
        from rewardkit.runner import run
        @criterion
        def inner(workspace):
            out = workspace / "reward.json"
            return run("{task.folder}/inner", workspace=workspace, output=out) == {{"reward": 0}}
    """)
    assert task.launch().reward == 1


@pytest.fixture
def trees(task):
    sources = {"lax": "rk.file_exists('.')", "strict": "rk.file_exists('.')\nrk.file_exists('no')"}
    write_files(task.tree, {f"{name}/checks.py": IMPORTS + text for name, text in sources.items()})
    return [task.tree / name for name in sources]


def test_run_multi_and_compare(task, trees):
    results = rk.run_multi(trees, workspace=task.workspace, output=task.out)
    assert results == {"lax": {"reward": 1}, "strict": {"reward": 0.5}}
    assert json.loads(task.out.read_text()) == {"lax/reward": 1, "strict/reward": 0.5}
    assert rk.compare(results).per_reward == {"reward": {"lax": 1, "strict": 0.5}}
    assert rk.format_comparison(results).split()[-4:] == ["reward", "1.0000", "0.5000", "0.5000"]


def test_the_launcher_compares_trees_and_publishes_all_or_nothing(task, trees):
    def launch(*roots):
        places = ["--workspace", task.workspace, "--output", task.out]
        return task.run([BIN / "python", "-m", "rewardkit", *roots, *places])

    graded = launch(*trees)
    assert (graded.code, graded.rewards) == (0, {"lax/reward": 1, "strict/reward": 0.5})
    assert "spread" in graded.output
    launch(trees[0], trees[0]).assert_grader_error("same directory name")
    write_files(trees[1], {"reward.toml": "[broken"})
    launch(*trees).assert_grader_error("not valid TOML")


def test_reward_grades_functions(task):
    async def half(workspace):
        return 0.5

    functions = [lambda workspace: workspace == task.workspace, half, lambda workspace: 1 / 0]
    reward = rk.Reward(functions, weights=[1, 2, 1], workspace=task.workspace)
    scores = reward.run()
    assert [(score.value, score.status) for score in scores][1:] == [
        (0.5, "scored"),
        (0, "errored"),
    ]
    assert reward.score == 0.5
    assert len(reward.to_detail_dict(reward.score)["criteria"]) == 3
    with pytest.raises(rk.GraderError, match="outside"):
        rk.Reward([lambda workspace: 7], workspace=task.workspace).run()


def test_discover_and_a_judge_in_the_callers_process(task, model):
    task.work({"a.txt": "text"}).checks(
        "rk.file_exists('a.txt')\nrk.file_exists('b')", "files/c.py"
    )
    judge = "[judge]\njudge = 'openai/gpt-4o-mini'\nfiles = ['a.txt']\n"
    task.tests({"style.toml": judge + "[[criterion]]\ndescription = 'good'\nnegate = true"})
    program = f"""
import rewardkit as rk
rewards = rk.discover({str(task.tree)!r}, {str(task.workspace)!r})
likert = rk.Criterion(description="clear", output_format=rk.Likert(points=3), negate=True)
judge = rk.LLMJudge(model="openai/gpt-4o-mini", files=["a.txt"])
rewards.append(rk.Reward([likert], judge=judge, workspace={str(task.workspace)!r}, name="own"))
print([(reward.name, len(reward.run()), reward.score) for reward in rewards])
"""
    said = task.run([BIN / "python", "-c", program]).output
    assert said.strip() == str([("files/c", 2, 0.5), ("style", 1, 0.0), ("own", 1, 1.0)])


def test_every_public_name_can_be_imported():
    assert all(getattr(rk, name) for name in rk.__all__)
    assert {"run", "Worker", "file_exists", "criterion"} <= set(dir(rk))
