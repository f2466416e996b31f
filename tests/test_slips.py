"""Invalid configuration stops the run before anything is graded."""

import re

import pytest
from support.task import IMPORTS

JUDGE = "[judge]\njudge = 'openai/gpt-4o-mini'\nfiles = ['a']\n[[criterion]]\ndescription = 'x'\n"
REWARD = "[[reward]]\nname = 'reward'\n"
SLIPS = [
    ("rewards.toml", REWARD, "Did you mean 'reward.toml'"),
    ("j.toml", JUDGE.replace("[judge]", "[Judge]"), "Did you mean 'judge'"),
    ("j.toml", "[[criteria]]\ndescription = 'x'", "Did you mean 'criterion'"),
    ("j.toml", "[judge\n", "not valid TOML"),
    ("j.toml", JUDGE + "points = 3", 'points has no effect without type = "likert"'),
    ("j.toml", JUDGE + "wieght = 3", "criterion[0]: unknown key 'wieght'. Did you mean 'weight'?"),
    ("j.toml", JUDGE + "type = 'likret'", "Did you mean 'likert'"),
    ("reward.toml", REWARD + "threshold = 0.5", "threshold has no effect"),
    ("reward.toml", REWARD + "aggregation = 'threshold'\nthreshold = nan", "finite"),
    ("reward.toml", REWARD + "aggregation = 'all-pas'", "Did you mean 'all-pass'"),
    ("reward.toml", REWARD + "weights = { a_frist = 2 }", "Did you mean 'a_first'"),
    ("reward.toml", REWARD + "weights = { a_first = -1 }", "weighted-sum"),
    ("reward.toml", REWARD + REWARD, "is a key already"),
    ("reward.toml", "[scoring.nope]\naggregation = 'all-pass'", "no input 'nope'"),
    ("reward.toml", "[requires]\na_first = ['reward']", "a cycle"),
    ("reward.toml", REWARD.encode("utf-16"), "UTF-8"),
    ("sub/reward.toml", "[[reward]]", "no criteria in this directory"),
    ("c.py", IMPORTS + "rk.file_contains_regex('a', '(')", "not a valid regex"),
    ("c.py", IMPORTS + "rk.file_contains('a')", "'text'"),
    ("c.py", IMPORTS + "rk.file_exists('a', wieght=2)", "Did you mean 'weight'"),
    (
        "c.py",
        IMPORTS + "@criterion\ndef f(workspace, n): pass\nrk.f()",
        "missing a required argument",
    ),
    ("c.py", IMPORTS + "rk.file_exist('a')", "Did you mean 'file_exists'"),
    ("c.py", "from rewardkit import file_exist", "Did you mean 'file_exists'"),
    ("c.py", IMPORTS + "def (", "c.py:3: syntax error"),
    ("c.py", IMPORTS + "import not_a_package", "not_a_package"),
    ("test_c.py", "def (", "syntax error"),
    (
        "test_c.py",
        "import pytest\n@pytest.mark.reward(wieght=1)\ndef test_a(): pass",
        "Did you mean 'weight'",
    ),
    ("conftest.py", "def (", "syntax error"),
]


@pytest.mark.parametrize(("file", "content", "said"), SLIPS, ids=[slip[2] for slip in SLIPS])
def test_a_slip_is_named_with_its_file(task, file, content, said):
    task.checks("rk.command_succeeds('touch ran')", "a_first.py").tests({file: content})
    graded = task.pytest("--reward-on-error=zero")
    graded.assert_grader_error(file, said)
    assert "Traceback" not in graded.output
    assert not (task.workspace / "ran").exists()


def test_two_inputs_with_one_name(task):
    task.checks("rk.file_exists('.')", "a.py").checks("rk.file_exists('.')", "a/b.py")
    task.launch().assert_grader_error("rename one")


def test_nothing_to_score(task):
    task.pytest().assert_grader_error("no criteria")
    task.checks("rk.file_exists('.', weight=0)").pytest().assert_grader_error("any weight")


def test_a_bad_option_still_removes_the_old_reward(task):
    assert task.checks("rk.file_exists('.')").pytest().reward == 1
    task.pytest("--reward-timeout=soon").assert_grader_error("--reward-timeout")
    assert task.launch().reward == 1
    task.pytest("--no-such-option").assert_grader_error()


def test_a_run_that_cannot_begin_replaces_the_old_page(task):
    (page := task.folder / "page.html").write_text("an earlier reward")
    task.launch("--html", page, "--timeout", "soon").assert_grader_error("--reward-timeout")
    assert "--reward-timeout" in page.read_text()


def test_a_check_file_that_forgot_its_import(task):
    task.checks("rk.file_exists('.')").tests({"data/ode.py": "import solver as rk\nrk.step(1)"})
    assert task.launch().reward == 1
    task.tests({"more.py": "rk.file_exists('absent')"}).launch().assert_grader_error("more.py")


def test_code_that_would_never_run_is_pointed_out_before_grading(task):
    task.checks("""
        @criterion
        def test_decorated(workspace): return helper(workspace)

        def helper(workspace): return "test-hidden.py"

        def forgotten(workspace): return False

        def test_misplaced(): assert False
    """)
    tests = {"test-cli.py": "def test_a(): pass", "test-hidden.py": "def test_b(): pass"}
    task.tests({**tests, "test_ok.py": "def test_c(workpace): pass"})
    warnings = re.findall(r"^warning: (\S+ \S+)", task.pytest("--collect-only").output, re.M)
    assert warnings[:3] == [
        "checks.py: forgotten",
        "checks.py: test_misplaced",
        "test-cli.py: test_a",
    ]
    assert [warning.rpartition("/")[2] for warning in warnings[3:]] == ["test_ok.py::test_c: there"]


def test_a_sample_workspace_in_the_tree_is_never_graded_for_the_agents(task):
    ini = "[pytest]\nreward_workspace = __sample__"
    task.checks("rk.file_exists('made')").tests({"pytest.ini": ini, "__sample__/made": ""})
    for command in (["pytest", "--reward-out"], ["pytest-rewardkit", "--output"]):
        task.run([*command, task.out, task.tree]).assert_grader_error("is a sample")
    assert task.launch().reward == 0


def test_a_criterion_called_inside_a_test_is_refused_since_it_would_always_pass(task):
    task.tests({"test_x.py": IMPORTS + "def test_a(): assert rk.file_exists('absent')"})
    task.pytest().assert_grader_error("does not run one")


def test_a_slip_stops_the_run_under_xdist(task):
    task.checks("rk.file_exist('a')").pytest("-n2").assert_grader_error("file_exists")
