"""Which files are graded, how they load, and how pytest's own tools see them."""

import json
import os
import subprocess

import pytest
from support.task import BIN, IMPORTS, write_files

PASS = "rk.file_exists('.')\n"


def test_the_plugin_is_inert_in_another_project(pytester):
    pytester.makepyfile("""
        import sys, pytest
        def test_untouched(request):
            assert not {"msgspec", "rewardkit", "pytest_rewardkit.session"} & sys.modules.keys()
            with pytest.raises(pytest.FixtureLookupError):
                request.getfixturevalue("workspace")
        def test_skipped(): pytest.skip()
    """)
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=1, skipped=1)
    assert result.ret == 0


@pytest.mark.parametrize(
    "switch", [{"tests/reward.toml": ""}, {"pytest.ini": "[pytest]\nreward = true"}]
)
def test_it_is_switched_on_without_flags(pytester, switch):
    write_files(
        pytester.path,
        {"tests/checks.py": IMPORTS + "@criterion\ndef half(workspace): return 0.5", **switch},
    )
    result = pytester.runpytest_subprocess("tests", "-v")
    result.stdout.fnmatch_lines(["*checks.py::half PARTIAL (0.5)*", "reward * 0.5000 *"])
    assert result.ret == 1


def test_it_works_inside_the_callers_process(pytester):
    write_files(pytester.path, {"tests/checks.py": IMPORTS + PASS, "app/a": ""})
    result = pytester.runpytest_inprocess("tests", "--reward", "--reward-workspace=app")
    result.assert_outcomes(passed=1)


def test_ini_paths_are_relative_to_the_ini_file(task):
    task.work({"made": ""}).checks("rk.file_exists('made')")
    task.tests(
        {
            "pytest.ini": "[pytest]\nreward_workspace = ../app\n"
            "reward_out = ../logs/verifier/reward.json"
        }
    )
    assert task.run([BIN / "pytest", task.tree], cwd="/").reward == 1
    task.out.unlink()
    assert task.run([BIN / "pytest-rewardkit", task.tree], cwd="/").reward == 1


def test_only_check_files_and_test_files_are_executed(task):
    bomb = "open('executed', 'w')\n"
    task.checks(PASS).tests(
        {
            "data/gen.py": bomb + "# rewardkit is only mentioned\nimport json",
            "data/bad.toml": "not = [toml",
            "data/config.toml": "judge = 'a name'",
            "__old/checks.py": IMPORTS + bomb,
            ".hidden/checks.py": IMPORTS + bomb,
            "build/test_junk.py": bomb,
            "ignored/checks.py": IMPORTS + bomb,
            "ignored/reward.toml": "[broken",
            "a_ignored.py": IMPORTS + bomb,
            "conftest.py": "collect_ignore = ['ignored', 'a_ignored.py']",
        }
    )
    assert task.pytest().rewards == {"reward": 1}
    assert not (task.workspace / "executed").exists()


def test_a_file_is_a_check_file_through_a_module_of_the_tree_or_its_scoring_table(task):
    graded = task.tests(
        {
            "kit.py": "import rewardkit as rk",
            "deep/near.py": "from kit import rk",
            "deep/far.py": "from near import rk\nrk.file_exists('absent')",
            "odd/dynamic.py": "__import__('reward' + 'kit').file_exists('.')",
            "odd/reward.toml": "\ufeff[scoring.dynamic]\r\naggregation = 'all-pass'\r\n",
        }
    ).launch()
    assert graded.rewards == {"deep": 0, "odd": 1}


@pytest.mark.parametrize(
    "own_path", ["", "import os, sys; sys.path.insert(0, os.path.dirname(__file__))\n"]
)
def test_equal_names_in_two_directories_stay_apart(task, own_path):
    for name in "ab":
        task.checks(
            f"""{own_path}import helpers as top
@criterion
def sees_own_{name}(workspace):
    import helpers, json
    return top.NAME == helpers.NAME == {name!r} and top is helpers and hasattr(json, "loads")
""",
            f"{name}/json.py",
        )
        test = f"def test_{name}():\n    import helpers\n    assert helpers.NAME == {name!r}"
        task.tests({f"{name}/helpers.py": f"NAME = {name!r}", f"{name}/test_same.py": test})
    graded = task.pytest()
    assert (graded.rewards, len(graded.values)) == ({"a": 1, "b": 1}, 4), graded.output


def test_each_file_loads_once_and_items_run_in_file_order(task):
    log = "def log(word): open('log', 'a').write(word + ' '); return True\n"
    task.checks(log + "log('a'); import b, test_both; from . import b as again\n" + PASS, "a.py")
    task.checks(log + "log('b')\n" + PASS, "b.py")
    task.checks(
        log
        + """log('both')
@criterion
def test_first(workspace): return log('1')
def test_second(): log('2')
@criterion
def third(workspace): return log('3')
""",
        "test_both.py",
    )
    graded = task.pytest()
    assert (task.workspace / "log").read_text().split() == ["a", "b", "both", "1", "2", "3"]
    assert [len(part["detail"]["criteria"]) for part in graded.details["reward"]["components"]] == [
        1,
        1,
        3,
    ]
    assert len(task.pytest(paths=["b.py"]).values) == 1


def test_shared_criteria_reach_one_node_id_and_the_nearest_definition_wins(task):
    shared = "@criterion(shared=True)\ndef rows(workspace, n): return {}\n"
    task.checks(shared.format(0.5), "z_shared.py").checks(shared.format(1) + "rk.rows(1)", "a/x.py")
    task.checks("from rewardkit import criteria\ncriteria.rows(2)\n" + PASS, "b/x.py")
    assert task.pytest().rewards == {"a": 1, "b": 0.75}
    graded = task.pytest(paths=["b/x.py::rows[2]"])
    assert graded.rewards == {"b": 0.5}
    assert "1 of 2 criteria" in graded.output


def test_names_descriptions_and_warnings(task):
    graded = task.checks("""
        @criterion(description="at least {n} rows of {json} {{x}}")
        def rows(workspace, n): return True
        rk.rows(10)
        @criterion
        def greets(workspace, name): return name == "ada"
        rk.greets("ada", name="label")
        @criterion
        def replaced(workspace): return True
        rk.replaced(weight=3)
        @criterion
        def forgotten(workspace, n): return False
        @criterion(shared=True)
        def file_exists(workspace, path): return True
        rk.file_exists("x" * 60)
    """).launch()
    assert graded.values == {"rows:10": 1, "label": 1, "replaced": 1, "file_exists:" + "x" * 50: 1}
    assert graded.criteria["rows:10"]["description"] == "at least 10 rows of {json} {x}"
    assert graded.criteria["replaced"]["weight"] == 3
    assert "'forgotten' takes arguments" in graded.output
    assert "overrides the built-in" in graded.output


@pytest.mark.parametrize("conftest", [{}, {"conftest.py": ""}], ids=["bare", "with-fixtures"])
def test_every_node_id_is_unique_and_selects_its_item(task, conftest):
    task.tests(conftest).checks("""
        rk.file_not_exists("a::b [c]")
        rk.file_not_exists("a::b [c]")
        rk.command_succeeds("true\\ntrue")
        rk.file_not_exists("x", name="odd::name 中")
    """)
    listed = task.run([BIN / "pytest", "--reward", "--collect-only", "-q"], cwd=task.tree).output
    nodeids = [line for line in listed.splitlines() if "::" in line]
    assert len(set(nodeids)) == 4
    graded = task.pytest(paths=nodeids[1:])
    assert (graded.reward, graded.record["selection"]["selected"]) == (1, 3)


def test_k_selects_and_lf_publishes_nothing(task):
    task.checks(PASS + "rk.file_exists('absent')")
    graded = task.pytest("-k", "not absent")
    assert graded.reward == 1
    assert "1 of 2 criteria" in graded.output
    assert task.pytest().reward == 0.5
    rerun = task.pytest("--lf")
    assert rerun.rewards is None
    assert "1 failed" in rerun.output
    assert "1 passed" not in rerun.output.splitlines()[-1]


def test_selections_leave_the_names_in_reward_toml_valid(task):
    task.checks(PASS, "a/x.py").checks(PASS + "rk.file_exists('absent')", "b/x.py")
    task.tests({"reward.toml": "[[reward]]\nname = 'reward'\nweights = { a = 3, b = 1 }"})
    assert task.pytest().reward == 0.875
    assert " 1 failed " in task.pytest("--lf").output.splitlines()[-1]
    assert task.pytest("-k", "file_exists:absent").rewards == {"reward": 0, "b": 0}
    task.pytest("-k", "nothing").assert_grader_error("none of the 3 criteria")
    assert "no input" not in task.pytest(paths=["b/x.py::typo"]).output


def test_autouse_fixtures_reach_checks(task):
    task.tests(
        {
            "conftest.py": """
        import pytest
        @pytest.fixture(autouse=True, scope="session")
        def prepared(workspace): (workspace / "made").touch()
    """
        }
    )
    assert task.checks("rk.file_exists('made')").launch().reward == 1


def test_pdb_stops_in_the_check_and_the_reward_is_still_published(task):
    task.checks(
        "@criterion\ndef broken(workspace):\n    clue = 6 * 7\n    raise ValueError\n" + PASS
    )
    done = subprocess.run(
        task.pytest_command("--pdb"),
        input="p clue\nc\n",
        capture_output=True,
        text=True,
        env=task.environment(),
    )
    assert "(Pdb) 42" in done.stdout
    assert json.loads(task.out.read_text()) == {"reward": 0.5}


def test_a_pytest_that_a_check_starts_is_inert(task):
    task.tests(
        {"reward.toml": "", "__hidden/test_inner.py": "import pytest\ndef test_a(): pytest.skip()"}
    )
    task.env["PYTEST_ADDOPTS"] = "--reward"
    assert (
        task.checks(f"rk.command_succeeds('pytest -p no:cacheprovider {task.tree}/__hidden')")
        .pytest()
        .reward
        == 1
    )


def test_the_peers_import_paths_share_one_registry(task):
    graded = task.tests(
        {
            "checks.py": """
        import pytest_rewardkit
        import rewardkit.criteria
        from rewardkit.criteria import file_exists
        from rewardkit.criteria._trajectory import collect_tool_calls, count_agent_turns
        from rewardkit.criteria._trajectory import load_trajectory
        from rewardkit.runner import run
        from rewardkit.session import criterion
        @criterion(shared=True)
        def mine(workspace): return load_trajectory("absent") is None and callable(run)
        pytest_rewardkit.mine()
        rewardkit.criteria.mine(name="again")
        file_exists(".")
    """
        }
    ).launch()
    assert graded.values == {"mine": 1, "again": 1, "file_exists:.": 1}


def test_a_criterion_may_be_named_like_one_of_our_modules(task):
    graded = task.checks("""
        rk.csv_cell_equals("absent", 0, 0, "")
        @criterion
        def report(workspace, n): return n
        @criterion
        def tables(workspace, n): return n
        rk.report(1)
        rk.criteria.tables(0.5)
    """).launch()
    assert graded.reward == 0.5


def test_a_run_without_judges_imports_nothing_heavy(task):
    task.work({"a.json": "{}"}).checks("""
        import sys
        rk.file_contains("a.json", "{")
        rk.command_succeeds("true")
        @criterion
        def light(workspace):
            heavy = {"litellm", "PIL", "markitdown", "openpyxl", "pydantic", "jinja2"}
            heavy &= sys.modules.keys()
            return {"score": not heavy, "reasoning": str(heavy)}
    """)
    for run in (task.pytest, task.launch):
        task.env["PYTHONPROFILEIMPORTTIME"] = "1"  # lists the supervisor's imports too
        graded = run()
        assert graded.reward == 1, graded.reason("light")
        assert "| litellm" not in graded.output


def test_nothing_is_written_into_the_tree(task):
    task.env["PYTHONDONTWRITEBYTECODE"] = None
    task.checks("import helpers\nassert 1\n" + PASS).tests(
        {"helpers.py": "", "conftest.py": "", "test_x.py": "def test_a(): pass"}
    )
    graded = task.pytest()
    assert sorted(os.listdir(task.tree)) == ["checks.py", "conftest.py", "helpers.py", "test_x.py"]
    assert "warning" not in graded.output.lower()
