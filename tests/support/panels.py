"""Many judge files in one tree, each with its own script: importing litellm is paid for once."""

import json
import re
from dataclasses import dataclass, field

from support.models import Model, Raw, Request, envelope
from support.task import Task, criteria_in, write_files

OPENAI, ANTHROPIC = "openai/gpt-4o-mini", "anthropic/claude-sonnet-4-6"
BEDROCK = "bedrock/us.anthropic.claude-sonnet-4-6"
GEMINI, OPENROUTER = "gemini/gemini-2.5-flash", "openrouter/anthropic/claude-sonnet-4.5"
LOCAL = "openai/unheard-of"


def toml_value(value):
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key} = {toml_value(one)}' for key, one in value.items())}}}"
    return json.dumps(value, ensure_ascii=False)


def judge_file(*criteria, **judge):
    """A criterion is its description, or all of its keys."""
    tables = [("[judge]", {"judge": OPENAI, "files": ["out.txt"], **judge})]
    for criterion in criteria or ["It is good"]:
        keys = {"description": criterion} if isinstance(criterion, str) else criterion
        tables.append(("[[criterion]]", {"description": "It is good", **keys}))
    return "".join(
        "\n".join([head, *(f"{key} = {toml_value(one)}" for key, one in keys.items()), "\n"])
        for head, keys in tables
    )


def says(score, reasoning="scripted"):
    return {"reasoning": reasoning, "score": score}


def error(status, message="scripted error", headers=None, **fields):
    body = {"error": {"message": message, "type": "error", **fields}, "message": message}
    return Raw(status, body, headers or {})


def stops(reason, text=None):
    return lambda request: Raw(200, envelope(request, text, reason))


class Case:
    """`replies` are given in turn, and the last one from then on. One may be a function."""

    def __init__(self, *replies, criteria=({},), **judge):
        self.replies = replies or (Request.verdict,)
        self.criteria, self.judge = criteria, judge


@dataclass
class Heard:
    requests: list = field(default_factory=list)
    detail: dict = field(default_factory=dict)
    reward: float | None = None

    @property
    def criteria(self):
        return {found["name"]: found for found in criteria_in(self.detail)}

    @property
    def only(self):
        (criterion,) = self.criteria.values()
        return criterion

    @property
    def outcome(self):
        """Of its one criterion: the value or else the status, and the number of requests."""
        status = self.only["status"]
        return self.only["value"] if status == "scored" else status, len(self.requests)

    @property
    def evidence(self):
        return {found["path"]: found for found in self.detail["evidence"]}

    @property
    def statuses(self):
        return {path: found["status"] for path, found in self.evidence.items()}

    @property
    def text(self):
        return self.requests[-1].text


def replace_litellm(task, source="import os; os._exit(1)"):
    """From now on, importing litellm runs `source`. By default that ends the judges' process."""
    write_files(task.folder / "imports", {"litellm.py": source})
    task.env["PYTHONPATH"] = task.folder / "imports"


def new_task(tmp_path_factory):
    return Task(tmp_path_factory.mktemp("judged")).work({"out.txt": "The submission's text."})


def hear(task, cases, *arguments):
    """Grade all cases in one run, each as a dimension. Gives a `Heard` for each, by name."""
    heard = {name: Heard() for name in cases}
    for number, case in enumerate(cases.values()):
        criteria = [
            {**keys, "description": f"{keys.get('description', 'It is good')} (case {number})"}
            for keys in case.criteria
        ]
        task.tests({f"case{number}/judge.toml": judge_file(*criteria, **case.judge)})

    def script(request):
        name = list(cases)[int(re.findall(r"\(case (\d+)\)", request.text)[-1])]
        with model.lock:
            heard[name].requests.append(request)
            reply = cases[name].replies[: len(heard[name].requests)][-1]
        return reply(request) if callable(reply) else reply

    with Model(script) as model:
        task.env = model.env | model.env_of_other_providers | task.env
        graded = task.pytest("--reward-on-error=zero", "--reward-max-llm=0", "--tb=no", *arguments)
    assert graded.rewards, graded.output
    for number, one in enumerate(heard.values()):
        one.detail, one.reward = graded.details[f"case{number}"], graded.rewards[f"case{number}"]
    return heard
