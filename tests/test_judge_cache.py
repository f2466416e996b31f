"""--reward-cache and --reward-replay."""

import itertools
import json
import shutil
import subprocess

import pytest
from support import documents
from support.models import Model
from support.panels import judge_file, replace_litellm, says, stops
from support.task import Task

LIKERT = {"name": "clear", "type": "likert"}
TRAJECTORY = {"files": [], "atif_trajectory": "/logs/agent/trajectory.json"}
# Each is a dimension: as it is recorded, and after an edit that can change its verdict.
CHANGED = {
    "description": (judge_file("Tidy"), judge_file("Tidy?")),
    "scale": (judge_file(LIKERT), judge_file(LIKERT | {"points": 7})),
    "model": (judge_file("m"), judge_file("m", judge="openai/gpt-4o")),
    "effort": (judge_file("e"), judge_file("e", reasoning_effort="high")),
    "guard": (judge_file("g"), judge_file("g", guard="flag")),
    "more_samples": (judge_file("s", samples=2), judge_file("s", samples=3)),
    "template": (judge_file(prompt_template="../prompt.md"),) * 2,
    "reference": (judge_file(reference="../solution.md"),) * 2,
    "content": (judge_file(files=["edited.txt"]),) * 2,
    "new_file": (judge_file(files=["src"]),) * 2,
    "trajectory": (judge_file(**TRAJECTORY),) * 2,
}
UNCHANGED = {
    "weight": (judge_file("w"), judge_file({"description": "w", "weight": 3})),
    "timeout": (judge_file("t"), judge_file("t", timeout=9)),
    "samples": (judge_file(LIKERT | {"description": "Varies"}, samples=5),) * 2,
    "document": (judge_file(files=["report.pdf", "chart.png"]),) * 2,
    "refused": (judge_file("Refuse this"),) * 2,
}


def write_tree(task, version):
    files = {f"{name}/j.toml": pair[version] for name, pair in (CHANGED | UNCHANGED).items()}
    task.tests(files | {"prompt.md": f"{{criteria}} {version}", "solution.md": f"{version}"})
    task.work({"edited.txt": f"{version}", f"src/{version}.py": ""})
    task.trajectory.parent.mkdir(parents=True, exist_ok=True)
    task.trajectory.write_text(json.dumps(documents.run(documents.step(f"{version}"))))


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    task, levels = Task(tmp_path_factory.mktemp("recorded")), itertools.cycle(range(1, 6))

    def script(request):
        if "Refuse this" in request.text:
            return stops("content_filter")(request)
        return says(next(levels)) if "Varies" in request.text else request.verdict()

    write_tree(task, 0)
    task.work({"out.txt": "text", "report.pdf": documents.pdf("a"), "chart.png": documents.image()})
    with Model(script) as model:
        task.env |= model.env
        return task, task.pytest(f"--reward-cache={task.folder / 'cache'}")


@pytest.fixture
def again(task, recorded):
    """Grades a copy of what was recorded, in another folder, with the model gone."""
    shutil.copytree(recorded[0].folder, task.folder, dirs_exist_ok=True)
    task.env |= recorded[0].env
    replace_litellm(task)
    return lambda *arguments: task.pytest(f"--reward-cache={task.folder / 'cache'}", *arguments)


def test_a_full_hit_gives_the_same_without_litellm_or_a_cost(recorded, again):
    first, second = recorded[1], again()
    assert first.rewards == second.rewards is not None
    for name, detail in second.details.items():
        for field in ("evidence", "judge_output"):
            assert detail.get(field) == first.details[name].get(field)
        assert (detail["cached_calls"], "calls" in detail) == (first.details[name]["calls"], False)
    samples = [graded.details["samples"]["criteria"][0]["samples"] for graded in (first, second)]
    assert samples[0] == samples[1]
    assert sorted(samples[0]) == [1, 2, 3, 4, 5]
    assert (first.record["usage"]["input_tokens"] > 0, second.record["usage"]) == (True, {})


def test_a_miss_does_import_litellm(task, again):
    task.work({"edited.txt": "edited"})
    again().assert_grader_error("the judges' process ended")


def test_a_replay_needs_neither_the_key_nor_the_address(task, recorded, again):
    task.env |= dict.fromkeys(recorded[0].env)
    assert again("--reward-replay").rewards == recorded[1].rewards


def test_another_address_may_be_another_model(task, again):
    task.env["OPENAI_BASE_URL"] += "/other"
    again("--reward-replay").assert_grader_error("--reward-replay")


def test_all_that_can_change_a_verdict_is_a_miss_and_a_grader_error(task, again):
    write_tree(task, 1)
    (graded := again("--reward-replay")).assert_grader_error("--reward-replay")
    statuses = {name: detail["criteria"][0]["status"] for name, detail in graded.details.items()}
    assert {name for name in statuses if statuses[name] == "grader-error"} == set(CHANGED)


@pytest.mark.parametrize(
    "damage", [lambda text: text[:-9], lambda text: text.replace('"format": 1', '"format": 2')]
)
def test_a_damaged_entry_or_another_format_is_a_miss(task, again, damage):
    for entry in (task.folder / "cache").rglob("*.json"):
        entry.write_text(damage(entry.read_text()))
    graded = again("--reward-replay")
    assert {found["status"] for found in graded.criteria.values()} == {"grader-error"}


def test_concurrent_runs_share_a_cache_that_holds_no_failure_and_no_key(task, model):
    def script(request):
        key = model.env["OPENAI_API_KEY"]
        return "maybe" if "Hopeless" in request.text else says("yes", f"It holds {key}")

    model.script, cache = script, task.folder / "cache"
    criteria = [f"Point {number}" for number in range(30)]
    task.work({"out.txt": "text"})
    task.tests({"j.toml": judge_file("Hopeless", *criteria, mode="individual")})
    options = f"--cache={cache}", "--on-error=zero"
    commands = (
        task.launcher_command(*options, "--output", task.folder / f"{name}/reward.json")
        for name in "ab"
    )
    runs = [subprocess.Popen(command, env=task.environment()) for command in commands]
    assert [run.wait() for run in runs] == [0, 0]
    replayed = task.launch(*options, "--replay")
    assert replayed.values == {"hopeless": 0} | {f"point_{number}": 1 for number in range(30)}
    assert "--reward-replay" in replayed.reason("hopeless")
    assert not any("scripted-openai-key" in file.read_text() for file in cache.rglob("*.json"))


def test_a_cache_that_cannot_be_written_costs_no_verdict(task, model):
    task.work({"out.txt": "text"}).tests({"j.toml": judge_file()})
    graded = task.launch(f"--cache={task.workspace / 'out.txt/cache'}")
    assert graded.reward == 1
    assert "cannot write to" in graded.output
