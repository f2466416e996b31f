"""Keys, weights, aggregations and gates, through whole sessions."""

import json

import pytest

PASS, FAIL = "rk.file_exists('there')\n", "rk.file_exists('absent')\n"
JUDGE = "[judge]\njudge = 'openai/gpt-4o-mini'\nfiles = ['there']\n"
CRITERION = "[[criterion]]\ndescription = 'It is good'\n"


def gives(value, weight=1):
    options = f"weight={weight}, name='{value} at {weight}'"
    return f"criterion(shared=True)(lambda workspace: {value})({options})\n"


@pytest.fixture(autouse=True)
def _one_file(task):
    task.work({"there": "text"})


def test_a_flat_tree_has_one_key(task):
    graded = task.checks(PASS + FAIL).checks(PASS, "more.py").pytest()
    assert (graded.code, graded.rewards) == (1, {"reward": 0.75})
    assert "1 of 2 passed" in graded.output
    assert "absent does not exist" in graded.output


def test_groups_have_a_key_each_and_the_terminal_says_how_to_declare_reward(task):
    graded = (
        task.checks(PASS, "build/a.py")
        .checks(FAIL, "style/deep/a.py")
        .checks(PASS, "top.py")
        .pytest()
    )
    assert graded.rewards == {"build": 1, "style": 0, "top": 1}
    assert 'name = "reward"' in graded.output


def test_named_rewards_follow_the_inputs_with_reward_first(task):
    task.checks(PASS, "a/x.py").checks(FAIL, "b/x.py").tests(
        {
            "reward.toml": """
        [[reward]]
        name = "only_a"
        inputs = ["a"]
        [[reward]]
        name = "reward"
        weights = { a = 3 }
    """
        }
    )
    graded = task.launch()
    assert list(graded.rewards.items()) == [("reward", 0.75), ("a", 1), ("b", 0), ("only_a", 1)]
    assert list(graded.details) == list(graded.rewards)
    assert graded.code == 0


@pytest.mark.parametrize(
    ("rule", "checks", "expected"),
    [
        ("aggregation = 'weighted-sum'", gives(1, 2) + gives(0.5, -1) + gives(7), 8.5),
        ("aggregation = 'all_pass'", gives(1) + gives(0, 0), 0),
        ("aggregation = 'any-pass'", gives(0.9) + gives(1, 0), 1),
        ("aggregation = 'threshold'\nthreshold = 0.7", gives(0.7) * 3, 1),
        (
            "aggregation = 'threshold'\nthreshold = 0.8",
            gives(1, 0.1) + gives(1, 0.7) + gives(0, 0.2),
            1,
        ),
        ("aggregation = 'threshold'", gives("1/3") + gives("2/3"), 1),
        ("aggregation = 'all-pass'", gives(0.99996), 0),
    ],
)
def test_aggregations_are_exact(task, rule, checks, expected):
    assert (
        task.checks(checks).tests({"reward.toml": f"[scoring.checks]\n{rule}"}).launch().reward
        == expected
    )


def test_inner_scores_are_not_rounded(task):
    task.checks(gives(0.99996), "a/b/x.py").tests(
        {"a/reward.toml": "[[reward]]\naggregation = 'all-pass'"}
    )
    assert task.launch().rewards == {"a": 0}


def test_aggregation_option_fills_levels_that_set_none_and_adds_reward(task):
    task.checks(PASS + FAIL, "a/x.py").checks(PASS + FAIL, "b/x.py")
    task.tests(
        {
            "b/reward.toml": "[scoring.x]\naggregation = 'weighted-mean'\n"
            "[[reward]]\naggregation = 'weighted-mean'"
        }
    )
    assert task.pytest("--reward-aggregation=any-pass").rewards == {"reward": 1, "a": 1, "b": 0.5}


def test_only_publishes_one_key_and_txt_gets_the_number(task):
    task.checks(PASS, "a/x.py").checks(PASS + FAIL, "b/x.py")
    assert task.pytest("--reward-only=b").rewards == {"reward": 0.5}
    task.pytest("--reward-only=c").assert_grader_error("no key 'c'")
    task.out = task.out.with_suffix(".txt")
    task.pytest().assert_grader_error("one number")
    assert task.pytest("--reward-only=b").rewards == 0.5


def test_a_crash_in_a_penalty_applies_the_penalty(task):
    task.checks(PASS).checks("@criterion\ndef cheated(workspace): raise OSError", "penalties.py")
    task.tests(
        {
            "reward.toml": "[[reward]]\nname = 'reward'\naggregation = 'weighted-sum'\n"
            "weights = { penalties = -1 }"
        }
    )
    graded = task.launch()
    assert graded.reward == 0
    assert graded.criteria["cheated"]["status"] == "errored"


def test_a_component_without_weight_scores_zero_with_a_warning(task):
    graded = task.checks(gives(7, 0)).checks(PASS, "more.py").launch()
    assert graded.reward == 0.5
    assert graded.values["7 at 0"] == 7
    assert "all its weights are 0" in graded.output


GATED = """
    [[reward]]
    name = "reward"
    inputs = ["objective"]
    [requires]
    a_extra = ["reward"]
    quality = ["reward"]
"""


@pytest.mark.parametrize("workers", [[], ["-n2"]])
def test_a_closed_gate_calls_no_judge_and_leaves_its_key_out(task, model, workers):
    task.checks(FAIL, "objective/x.py").checks(PASS, "a_extra/x.py")
    graded = task.tests({"quality/j.toml": JUDGE + CRITERION, "reward.toml": GATED}).pytest(
        *workers
    )
    assert graded.rewards == {"reward": 0, "objective": 0}
    assert (
        graded.criteria["it_is_good"]["status"]
        == graded.criteria["file_exists:there"]["status"]
        == "not-scored"
    )
    assert not model.requests


@pytest.mark.parametrize("workers", [[], ["-n2"]])
def test_an_open_gate_lets_the_judge_see_what_the_checks_made(task, model, workers):
    task.checks("rk.command_succeeds('echo built > there')", "objective/x.py").checks(
        FAIL, "a_extra/x.py"
    )
    graded = task.tests({"quality/j.toml": JUDGE + CRITERION, "reward.toml": GATED}).pytest(
        *workers
    )
    assert graded.rewards == {"reward": 1, "a_extra": 0, "objective": 1, "quality": 1}
    (request,) = model.requests
    assert "built" in request.text


def test_a_gated_item_can_be_run_alone(task):
    task.checks(FAIL, "objective/x.py").checks(PASS, "a_extra/x.py").checks(PASS, "quality/x.py")
    graded = task.tests({"reward.toml": GATED}).pytest(paths=["a_extra/x.py::file_exists[there]"])
    assert graded.rewards == {"a_extra": 1}


def test_the_worked_example_of_a_judge(task, model):
    model.script = lambda request: request.verdict(lambda key, _: {"a": 3, "b": "no", "c": 8}[key])
    task.tests(
        {
            "j.toml": JUDGE
            + """
[[criterion]]
description = "a"
type = "likert"
weight = 2
[[criterion]]
description = "b"
negate = true
[[criterion]]
description = "c"
type = "numeric"
max = 10
"""
        }
    )
    graded = task.pytest()
    assert graded.reward == 0.7
    assert graded.values == {"a": 0.5, "b": 1, "c": 0.8}
    assert graded.criteria["b"]["raw"] == "no"
    assert graded.record["usage"]["input_tokens"] == 100
    assert "sk-scripted" not in json.dumps(graded.details)


def test_plain_tests_are_all_or_nothing_until_they_ask_for_scoring(task):
    source = "import pytest\ndef test_a(): pass\n{}def test_b(): assert 1 == 2\n"
    graded = task.tests(
        {"test_x.py": source.format(""), "sub/test_x.py": "def test_c(): pass"}
    ).pytest()
    assert graded.rewards == {"reward": 0}
    assert "all-pass" in graded.output
    graded = task.tests({"test_x.py": source.format("@pytest.mark.reward(weight=3)\n")}).pytest()
    assert graded.rewards == {"sub": 1, "test_x": 0.25}


def test_required_pass_leaves_out_optional_tests(task):
    source = "import pytest\n{}def test_a(): pass\n"
    source += "@pytest.mark.reward(optional=True)\ndef test_b(): assert 0\n"
    task.tests(
        {
            "test_x.py": source.format(""),
            "reward.toml": "[scoring.test_x]\naggregation = 'required-pass'",
        }
    )
    assert task.pytest().reward == 1
    task.tests({"test_x.py": source.format("@pytest.mark.reward(optional=True)\n")})
    task.pytest().assert_grader_error("not optional")
