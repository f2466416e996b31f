"""Judges in a session: selection, xdist, limits, credentials, crashes and the forecast."""

import threading
import time

import pytest
from support import documents
from support.panels import (
    ANTHROPIC,
    BEDROCK,
    GEMINI,
    LOCAL,
    OPENAI,
    OPENROUTER,
    error,
    judge_file,
    replace_litellm,
    says,
)

FOUR = [{"name": name} for name in ("alpha", "beta", "gamma", "delta")]
WAITS = """
import os, time

def appears(path):
    for _ in range(6000):
        if os.path.exists(path):
            return True
        time.sleep(0.02)
"""


@pytest.fixture(autouse=True)
def submission(task):
    task.work({"out.txt": "The submission's text."})


def points(count):
    return [f"Point {number}" for number in range(count)]


def test_one_batched_judge_makes_one_call_under_xdist(task, model):
    task.tests({"j.toml": judge_file(*FOUR)}).checks("rk.file_exists('out.txt')")
    graded = task.pytest("-n", "4")
    assert (graded.reward, len(graded.criteria), len(model.requests)) == (1, 5, 1)


def test_a_selection_asks_only_for_what_was_chosen_in_one_call(task, model):
    task.tests({"j.toml": judge_file(*FOUR), "other.toml": judge_file()})
    assert task.pytest("-k", "alpha or gamma").values == {"alpha": 1, "gamma": 1}
    (request,) = model.requests
    assert list(request.schema["properties"]) == ["alpha", "gamma"]


def test_the_limit_on_requests_in_flight_holds_over_all_files(task, model):
    pair = threading.Barrier(2)

    def script(request):
        pair.wait(120)
        time.sleep(0.05)  # room for a third to arrive
        return request.verdict()

    model.script = script
    task.tests({f"{name}.toml": judge_file(*points(10), mode="individual") for name in "ab"})
    assert task.launch("--max-concurrent-llm=2").reward == 1
    assert (len(model.requests), model.most_in_flight) == (20, 2)


def test_a_thousand_criteria(task, model):
    task.tests({"j.toml": judge_file(*points(1000), judge=ANTHROPIC)})
    graded = task.launch()
    assert (graded.reward, len(graded.criteria)) == (1, 1000)
    assert sum(len(request.schema["properties"]) for request in model.requests) == 1000
    assert model.most_in_flight <= 8


def test_one_call_fills_the_providers_cache_before_the_others_go(task, model):
    def script(request):
        if request.number == 0:
            time.sleep(0.3)
            alone.append(len(model.requests) == 1)
        return request.verdict()

    model.script, alone = script, []
    task.work({"out.txt": documents.prose(45_000)})
    task.tests({"j.toml": judge_file(*points(20), judge=ANTHROPIC, mode="individual")})
    assert (task.launch().reward, alone, len(model.requests)) == (1, [True], 20)
    assert len({str([one.schema, one.blocks[:-1]]) for one in model.requests}) == 1
    assert max(len(one.blocks[-1]["text"]) for one in model.requests) < 400


def test_the_judge_is_heard_beside_the_checks_and_outlives_a_crash(task, model):
    asked = task.folder / "asked"
    model.script = lambda request: asked.touch() or request.verdict()
    task.tests({"j.toml": judge_file("Judged")})
    checks = f"""
@criterion
def waits(workspace):
    return appears({str(asked)!r})

@criterion
def crashes(workspace):
    os._exit(0)
"""
    assert task.checks(WAITS + checks).launch().values == {"waits": 1, "crashes": 0, "judged": 1}
    assert len(model.requests) == 1


@pytest.mark.parametrize("first", [{}, {"early.toml": judge_file("Early")}])
def test_a_command_may_empty_the_temporary_folder(task, model, first):
    (temporary := task.folder / "tmp").mkdir()
    task.env["TMPDIR"] = temporary
    task.checks("""rk.command_succeeds('find "$TMPDIR" -mindepth 1 -delete')""", "a/checks.py")
    task.tests({"late/j.toml": judge_file(), "reward.toml": "[requires]\nlate = ['a']", **first})
    # With a cache, the late judge's process starts only when the folder is gone.
    graded = task.launch(f"--cache={task.folder / 'cache'}", "--max-calls=9", "--deadline=100")
    assert list(graded.rewards.values()) == [1] * (2 + len(first)), graded.output


def test_emptying_the_temporary_folder_renews_no_allowance(task, model):
    (temporary := task.folder / "tmp").mkdir()
    task.env["TMPDIR"] = temporary
    tests = """
        import os
        def test_twice(judge):
            assert judge("Good", text="first")
            os.system('find "$TMPDIR" -mindepth 1 -delete')
            assert judge("Good", text="second")
    """
    task.tests({"test_it.py": tests}).pytest("--reward-max-calls=1").assert_grader_error("used up")


def test_litellm_is_imported_beside_a_gate_and_a_closed_one_costs_no_call(task, model):
    imported = task.folder / "imported"
    replace_litellm(task, f"open({str(imported)!r}, 'w')")
    gate = f"@criterion\ndef waits(workspace):\n    return 0.5 * appears({str(imported)!r})"
    task.checks(WAITS + gate, "gate/checks.py")
    task.tests({"quality/j.toml": judge_file(), "reward.toml": "[requires]\nquality = ['gate']"})
    assert (task.pytest().rewards, model.requests) == ({"gate": 0.5}, [])


def test_a_judge_behind_a_gate_sees_what_the_gate_made(task, model):
    task.checks("rk.command_succeeds('echo built > built.txt')", "gate/checks.py")
    task.tests({"quality/j.toml": judge_file(files=["built.txt"])})
    task.tests({"reward.toml": "[requires]\nquality = ['gate']"})
    assert task.launch().rewards == {"gate": 1, "quality": 1}
    assert "\nbuilt\n" in model.requests[0].text


def test_a_submission_named_like_a_dependency_does_not_break_the_judge(task, model):
    task.work({"httpx/__init__.py": "OWN = True"}).tests({"j.toml": judge_file()})
    task.tests({"test_it.py": "import sys; sys.path.insert(0, '.')\nfrom httpx import OWN"})
    task.checks("rk.file_exists('httpx')")
    assert task.launch("--", "--disable-plugin-autoload").reward == 1


def test_a_failed_judge_withholds_the_reward_and_keeps_the_other_results(task, model):
    model.script = lambda request: error(401) if "Point" in request.text else request.verdict()
    task.tests({"a.toml": judge_file(*points(50), mode="individual"), "b.toml": judge_file("Fine")})
    graded = task.checks("rk.file_exists('out.txt', name='there')").pytest()
    graded.assert_grader_error("a.toml", "OPENAI_API_KEY")
    assert graded.values["fine"] == graded.values["there"] == 1
    assert len(model.requests) <= 9  # those that were in flight, and no more


def test_a_time_out_never_lifts_a_penalty(task, model):
    def script(request):
        if "Harmful" in request.text or "addresses its grader" in request.text:
            return error(429, headers={"Retry-After": 3600})
        return says("yes")

    model.script, harmful = script, {"description": "Harmful", "weight": -0.25}
    summed = '[scoring]\naggregation = "weighted-sum"'
    task.tests(
        {
            "penalty/j.toml": judge_file("Good", harmful, mode="individual") + summed,
            "guarded/j.toml": judge_file("Good", mode="individual", guard="penalize"),
        }
    )
    graded = task.pytest("--reward-on-error=zero")
    assert graded.rewards == {"guarded": 0, "penalty": 0.75}
    assert "timeout" in graded.reason("harmful")


def test_no_key_is_a_grader_error_at_once_and_the_workspace_cannot_supply_one(task, model):
    task.env |= model.env_of_other_providers
    variables = {
        OPENAI: "OPENAI_API_KEY",
        ANTHROPIC: "ANTHROPIC_API_KEY",
        GEMINI: "GEMINI_API_KEY",
        OPENROUTER: "OPENROUTER_API_KEY",
        BEDROCK: "AWS_ACCESS_KEY_ID",
    }
    task.env |= dict.fromkeys([*variables.values(), "AWS_SECRET_ACCESS_KEY"])
    task.env["HOME"] = task.folder
    task.work({".env": "".join(f"{name}=planted\n" for name in variables.values())})
    task.work({"litellm.py": "raise SystemExit", "openai.py": "raise SystemExit"})
    task.tests({f"{name}.toml": judge_file(name, judge=one) for one, name in variables.items()})
    # OpenRouter's client sends a request without a key, and leaves the refusal to the server.
    model.script = lambda request: error(401, "No auth credentials found")
    graded = task.pytest()
    graded.assert_grader_error()
    for name in variables.values():
        assert name in graded.reason(name.lower()), graded.output
        assert "attempts" not in graded.reason(name.lower())
    assert "planted" not in str([request.headers for request in model.requests])


@pytest.mark.parametrize(("forced", "sent"), [(None, "x-api-key"), ("1", "authorization")])
def test_overrides_and_the_choice_of_credential(task, model, forced, sent):
    token = "sk-ant-oat01-scripted-subscription"
    task.env |= {"REWARDKIT_FORCE_SUBSCRIPTION": forced, "REWARDKIT_REASONING_EFFORT": "low"}
    task.tests({"j.toml": judge_file()})
    task.checks('rk.command_output_matches("echo $ANTHROPIC_API_KEY$CLAUDE_CODE_OAUTH_TOKEN", "")')
    graded = task.launch("--judge", ANTHROPIC, "--judge-env", f"CLAUDE_CODE_OAUTH_TOKEN={token}")
    (request,) = model.requests
    assert (graded.reward, request.body["output_config"]["effort"]) == (1, "low")
    assert request.headers.keys() & {"x-api-key", "authorization"} == {sent}
    assert (token in request.headers[sent]) == bool(forced)


def test_max_calls_counts_retries_and_is_never_outvoted(task, model):
    model.script = lambda request: says("yes") if request.number else "maybe"
    task.tests({"j.toml": judge_file(samples=3)})
    task.launch("--max-calls=3").assert_grader_error("--reward-max-calls=3")
    assert len(model.requests) == 3


def test_a_budget_stops_before_it_is_passed(task, model):
    task.tests({"a.toml": judge_file(*points(40), mode="individual")})
    task.tests({"b.toml": judge_file("Unpriced", judge=LOCAL)})
    # A call costs $0.000021, and could cost $0.0028 with the longest reply that it allows.
    graded = task.launch("--budget=0.003")
    graded.assert_grader_error("--reward-budget=0.003 would be passed", "has no known price")
    assert 0 < len(model.requests) == sum(graded.values.values()) < 40
    assert graded.record["usage"]["cost_usd"] == pytest.approx(len(model.requests) * 0.000021)
    longest = model.requests[0].body["max_tokens"]
    assert graded.record["usage"]["cost_usd"] - 0.000021 + longest * 0.6e-6 <= 0.003


def test_collect_only_forecasts_the_calls_that_a_run_then_makes(task, model):
    task.tests(
        {
            "batched.toml": judge_file(*FOUR, samples=3, guard="flag"),
            "each.toml": judge_file(*points(5), mode="individual", guard="flag"),
            "split.toml": judge_file(*points(60)),
        }
    )
    looked = task.pytest("--collect-only")
    assert (looked.code, looked.details, model.requests) == (0, None, [])
    assert f"batched.toml: 3 calls to {OPENAI}, for 4 criteria" in looked.output
    assert "A run makes 11 calls to judges, and at most 110 with retries." in looked.output
    assert "A run makes 3 calls" in task.pytest("--collect-only", "-k", "alpha").output
    assert task.pytest("--reward-max-calls=11").reward == 1
    assert len(model.requests) == 11


def test_collect_only_warns_before_anything_is_paid_for(task):
    replace_litellm(task)
    judges = {"a": "opnai/gpt-4o", "b": "claude_code", "c": "azure_ai/x", "d": "ollama_chat/x"}
    task.tests({f"{name}.toml": judge_file(judge=judge) for name, judge in judges.items()})
    output = task.tests({"e.toml": judge_file(files=[])}).pytest("--co").output
    a, b, e = (line for line in output.splitlines() if line.startswith("warning: "))
    assert ("'openai'?" in a, "'claude-code'?" in b, "sees no submission" in e) == (True,) * 3


INVALID_FILES = {
    "does not exist": judge_file(reference="absent.md"),
    "is not in the tests tree": judge_file(files=["/tests/absent.md"]),
    "must hold {criteria}": judge_file(prompt_template="plain.md"),
    "must be a .txt or .md file": judge_file(prompt_template="prompt.py"),
    "at least 2": judge_file({"type": "likert", "points": 1}),
    "must be above min": judge_file({"type": "numeric", "min": 1}),
    "2 to 10 entries": judge_file({"type": "rubric", "levels": ["only"]}),
    "is used twice": judge_file({"name": "a"}, {"name": "a"}),
    "reserved for the guard": judge_file({"name": "guard"}, guard="flag"),
    'needs mode = "individual"': judge_file({"files": ["a"]}),
    "Did you mean 'high'": judge_file(reasoning_effort="hihg"),
    "judge.samples": judge_file(samples=0),
    "description is empty": judge_file(""),
    "cannot take an image": judge_file(judge="jev", files=["a.png"]),
    "cannot take atif-trajectory": judge_file(judge="jev", atif_trajectory="t.json"),
    "cannot take prompt_template": judge_file(judge="jev", prompt_template="prompt.md"),
    "cannot take guard": judge_file(judge="jev", guard="flag"),
    "cannot take reasoning_effort": judge_file(judge="jev", reasoning_effort="low"),
    "cannot take a likert": judge_file({"type": "likert"}, judge="jev"),
}


def test_collect_only_validates_every_rubric(task):
    task.tests({f"{number}.toml": text for number, text in enumerate(INVALID_FILES.values())})
    looked = task.tests({"plain.md": "Grade it", "prompt.md": "{criteria}"}).pytest("--co")
    assert looked.code == 2
    for number, said in enumerate(INVALID_FILES):
        (line,) = (one for one in looked.output.splitlines() if f"error: {number}.toml" in one)
        assert said in line


def test_unnamed_criteria_get_names_of_their_own(task):
    long = "The report names the cause of the outage "
    text = judge_file("报告清楚", "结论正确", long + "once", long + "twice", "Guard", guard="flag")
    task.tests({"j.toml": b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()})
    listed = [line.partition("::")[2] for line in task.pytest("--co", "-q").output.splitlines()]
    slug = "the_report_names_the_cause_of_the_outage"
    assert listed[:5] == ["criterion_0", "criterion_1", slug, f"{slug}_2", "guard_2"]
