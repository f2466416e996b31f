"""The JEV judge, on the real SDK."""

import pytest
from support import documents
from support.models import Raw, Request, jev_answer
from support.panels import Case, error, hear, judge_file, new_task, replace_litellm

GE, YES = "grader-error", Request.verdict
RUBRIC = {"name": "level", "type": "rubric", "levels": ["poor", "fair", "good"]}


def answers(*numbers):
    def reply(request):
        questions = request.body["questions"].items()
        pairs = zip(questions, numbers, strict=False)
        return {key: jev_answer(question, number) for (key, question), number in pairs}

    return reply


OUTCOMES = {
    "even odds": ([answers(0.5)], (1, 1)),
    "unlikely": ([answers(0.49)], (0, 1)),
    "no probability": ([answers(1.5)], (GE, 3)),
    "no answer": ([answers()], (GE, 3)),
    "HTML": ([Raw(200, "<html></html>")], (GE, 3)),
    "429": ([error(429, headers={"Retry-After": 2}), YES], (1, 2)),
    "500": ([error(500), YES], (1, 2)),
    "dropped": ([Raw(None), YES], (1, 2)),
    "401": ([error(401)], (GE, 1)),
    "422": ([error(422)], (GE, 1)),
}


def jev(*replies, **keys):
    return Case(*replies, judge="jev", **keys)


def short_only(request):
    return error(413) if len(request.text) > 60_000 else request.verdict()


@pytest.fixture(scope="module")
def heard(tmp_path_factory):
    task = new_task(tmp_path_factory).work(
        {
            "long.txt": documents.prose(200_000),
            "mixed/chart.png": documents.image(),
            "mixed/report.pdf": documents.pdf("Words of a PDF"),
        }
    )
    both = [{"name": "sound", "negate": True}, RUBRIC]
    cases = {name: jev(*replies) for name, (replies, _) in OUTCOMES.items()}
    return hear(
        task,
        cases
        | {
            "both": jev(answers(0.9, 1.7), criteria=both, model="jev-2"),
            "past the top": jev(answers(2.1), criteria=[RUBRIC]),
            "samples": jev(answers(0.9), answers(0.1), answers(0.8), samples=3),
            "mixed": jev(files=["mixed"]),
            "long": jev(short_only, files=["long.txt"]),
            "missing": jev(files=["absent.txt"]),
        },
    )


@pytest.mark.parametrize("name", OUTCOMES)
def test_what_it_answers(heard, name):
    assert heard[name].outcome == OUTCOMES[name][1], heard[name].only


def test_the_native_score_stays_in_raw(heard):
    sound, level = heard["both"].criteria.values()
    assert (sound["value"], sound["raw"]) == (0, 0.9)
    assert (level["value"], level["raw"], level["confidence"]) == (0.85, 1.7, 0.9)
    assert heard["past the top"].outcome == (GE, 3)
    assert (heard["samples"].only["value"], heard["samples"].only["agreement"]) == (1, 0.6667)


def test_the_request_and_its_usage(heard):
    (request,), detail = heard["both"].requests, heard["both"].detail
    assert request.headers["authorization"] == "Bearer scripted-typesafe-key"
    assert request.body["model"] == "jev-2"
    assert request.body["questions"]["level"]["criteria"] == RUBRIC["levels"]
    assert "The submission's text." in request.body["state"]
    assert (detail["kind"], detail["usage"]["input_tokens"]) == ("jev", 100)
    assert "cost_usd" not in detail["usage"]


def test_retry_after_is_honoured_and_a_bad_key_is_named(heard):
    first, second = heard["429"].requests
    assert second.time - first.time >= 2
    assert "TYPESAFE_API_KEY" in heard["401"].only["error"]


def test_its_evidence_is_text_that_fits(heard):
    assert heard["mixed"].statuses == {"mixed/chart.png": "left-out", "mixed/report.pdf": "seen"}
    assert "Words of a PDF" in heard["mixed"].text
    assert (heard["long"].outcome, heard["long"].statuses) == ((1, 2), {"long.txt": "cut"})
    assert heard["missing"].outcome == ("errored", 0)


def test_it_needs_a_key_but_not_for_a_replay_and_never_litellm(task, model):
    task.work({"out.txt": "text"}).tests({"judge.toml": judge_file(judge="jev")})
    task.env["TYPESAFE_BASE_URL"] = model.url
    task.launch().assert_grader_error("TYPESAFE_API_KEY")
    task.env["TYPESAFE_API_KEY"] = "scripted"
    replace_litellm(task)
    cache = f"--reward-cache={task.folder / 'cache'}"
    assert task.pytest(cache).reward == 1
    task.env["TYPESAFE_API_KEY"] = None
    assert task.pytest(cache, "--reward-replay").reward == 1
    assert len(model.requests) == 1
