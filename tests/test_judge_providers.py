"""What providers are sent, and what comes of all that they can answer."""

import email.utils
import json
import time

import pytest
from support.models import Raw, Request, envelope
from support.panels import (
    ANTHROPIC,
    BEDROCK,
    GEMINI,
    LOCAL,
    OPENAI,
    OPENROUTER,
    Case,
    error,
    hear,
    new_task,
    says,
    stops,
)

PROVIDERS = [OPENAI, ANTHROPIC, BEDROCK, GEMINI, OPENROUTER]
YES, GE, MISSING = Request.verdict, "grader-error", "errored"
NO_CHOICES = {
    "openai": {"choices": []},
    "anthropic": {"content": []},
    "bedrock": {"output": {}},
    "gemini": {"candidates": []},
}
REFUSALS = {
    "openai": "content_filter",
    "anthropic": "refusal",
    "bedrock": "content_filtered",
    "gemini": "SAFETY",
}


def without_choices(request):
    return Raw(200, envelope(request, "{}") | NO_CHOICES[request.protocol])


def refusal(request):
    return stops(REFUSALS[request.protocol])(request)


HTML = Raw(200, "<html><body>Please sign in</body></html>", {"content-type": "text/html"})
OF_EVERY_PROVIDER = {
    "a verdict": ([YES], (1, 1)),
    "429": ([error(429, headers={"Retry-After": 2}), YES], (1, 2)),
    "500 and 503": ([error(500), error(503), YES], (1, 3)),
    "529": ([error(529, "Overloaded"), YES], (1, 2)),
    "a gateway's page": ([Raw(502, "<html>Bad Gateway</html>"), YES], (1, 2)),
    "a dropped connection": ([Raw(None), YES], (1, 2)),
    "half a body": ([Raw(200, '{"id": ', {"content-length": 500}), YES], (1, 2)),
    "401": ([error(401, "bad key")], (GE, 1)),
    "403": ([error(403, "not allowed")], (GE, 1)),
    "404": ([error(404, "no such model")], (GE, 1)),
    "400": ([error(400, "something else")], (GE, 1)),
    "a refusal": ([refusal], (MISSING, 1)),
    "null content": ([stops(None)], (GE, 3)),
    "no choices": ([without_choices], (GE, 3)),
    "an empty object": ([Raw(200, {})], (GE, 3)),
    "an empty body": ([Raw(200, "")], (GE, 3)),
    "HTML": ([HTML], (GE, 3)),
    "HTML once": ([HTML, YES], (1, 2)),
    "a cut-off body": ([Raw(200, '{"choices": [{"mess')], (GE, 3)),
}
POLICY = "Your prompt was flagged as potentially violating our usage policy"
OF_ONE_PROVIDER = {
    "a policy error": (OPENAI, [error(400, POLICY, code="invalid_prompt")], (MISSING, 1)),
    "a filter's error": (
        ANTHROPIC,
        [error(400, "Output blocked by content filtering policy")],
        (MISSING, 1),
    ),
    "a safety limit": (
        OPENAI,
        [error(400, "Invalid prompt: we've limited access to this content for safety reasons.")],
        (MISSING, 1),
    ),
    "a risk": (LOCAL, [error(400, "Content Exists Risk")], (MISSING, 1)),
    "an inspection": (
        LOCAL,
        [error(400, "Input data may contain inappropriate content.")],
        (MISSING, 1),
    ),
    "a closed account": (OPENAI, [error(403, "Suspended under our usage policies")], (GE, 1)),
    "a stop for no reason": (GEMINI, [stops("OTHER"), YES], (1, 2)),
    "the judge recites": (GEMINI, [stops("RECITATION")], (GE, 3)),
    "moderation": (
        OPENROUTER,
        [error(403, "This model requires moderation. Your input was flagged", code=403)],
        (MISSING, 1),
    ),
    "a blocked prompt": (
        GEMINI,
        [Raw(200, {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}, "usageMetadata": {}})],
        (MISSING, 1),
    ),
    "a guardrail": (BEDROCK, [stops("guardrail_intervened", None)], (MISSING, 1)),
    "an error with status 200": (
        OPENROUTER,
        [Raw(200, {"error": {"code": 502, "message": "Upstream failed"}}), YES],
        (1, 2),
    ),
    "no credit": (OPENAI, [error(429, "Over your quota", code="insufficient_quota")], (GE, 1)),
    "no funds": (OPENROUTER, [error(402, "Insufficient credits", code=402)], (GE, 1)),
    "a bad Gemini key": (GEMINI, [error(400, "API key not valid.", code=400)], (GE, 1)),
    "no such provider": ("opneai/gpt-4o", [YES], (GE, 0)),
    "a local model": (LOCAL, [YES], (1, 1)),
    "a Claude that litellm lacks": ("anthropic/claude-unheard-of", [YES], (1, 1)),
    "JSON, but no schema": (
        LOCAL,
        [error(400, "'response_format.type' must be 'json_object' or 'text'"), says("yes")],
        (1, 2),
    ),
    "no structured output": (
        LOCAL,
        [error(400, "This response_format type is unavailable now"), says("yes")],
        (1, 2),
    ),
}


def in_two_seconds(_request):
    return error(503, headers={"Retry-After": email.utils.formatdate(time.time() + 3, usegmt=True)})


def trickle(request):
    return Raw(200, envelope(request, json.dumps(says("yes"))), seconds_a_byte=0.5)


def with_cost(request):
    body = envelope(request, json.dumps(says("yes")))
    return Raw(200, body | {"usage": body["usage"] | {"cost": 0.25}})


def without_usage(request):
    body = envelope(request, json.dumps(says("yes")))
    return Raw(200, {key: value for key, value in body.items() if key != "usage"})


def from_cache(request):
    body = envelope(request, json.dumps(says("yes")))
    return Raw(200, body | {"usage": body["usage"] | {"cache_read_input_tokens": 5000}})


@pytest.fixture(scope="module")
def heard(tmp_path_factory):
    task = new_task(tmp_path_factory).work({"long.txt": "A line of the report.\n" * 1000})
    two = {"criteria": [{"name": "a"}, {"name": "b"}], "mode": "individual", "files": ["long.txt"]}
    cases = {
        (name, model): Case(*replies, judge=model)
        for name, (replies, _) in OF_EVERY_PROVIDER.items()
        for model in PROVIDERS
    }
    cases |= {name: Case(*one[1], judge=one[0]) for name, one in OF_ONE_PROVIDER.items()}
    cases |= {("shared", model): Case(judge=model, **two) for model in PROVIDERS}
    cases |= {
        ("high", model): Case(judge=model, reasoning_effort="high")
        for model in [*PROVIDERS, "openai/gpt-5.5"]
    }
    return hear(
        task,
        cases
        | {
            "a date": Case(in_two_seconds, YES),
            "always 500": Case(error(500), timeout=10),
            "wait an hour": Case(error(429, headers={"Retry-After": 3600})),
            ("trickle", OPENAI): Case(trickle, timeout=10),
            ("trickle", ANTHROPIC): Case(trickle, timeout=10, judge=ANTHROPIC),
            "reasons": Case(judge="openai/gpt-5.5"),
            "quotes the key": Case(error(401, "Incorrect key sk-scripted-openai-key")),
            "stated cost": Case(with_cost, judge="openrouter/some/newcomer"),
            "no usage": Case(without_usage),
            "retried": Case("maybe", YES),
            "cache read": Case(from_cache, judge=ANTHROPIC),
        },
    )


@pytest.mark.parametrize("model", PROVIDERS)
@pytest.mark.parametrize("name", OF_EVERY_PROVIDER)
def test_what_any_provider_answers(heard, name, model):
    assert heard[name, model].outcome == OF_EVERY_PROVIDER[name][1], heard[name, model].only


@pytest.mark.parametrize("name", OF_ONE_PROVIDER)
def test_what_one_provider_answers(heard, name):
    assert heard[name].outcome == OF_ONE_PROVIDER[name][2], heard[name].only


@pytest.mark.parametrize("name", [*(("429", model) for model in PROVIDERS), "a date"])
def test_retry_after_is_honoured(heard, name):
    first, second = heard[name].requests
    assert second.time - first.time >= 2


def test_retries_back_off_and_end_within_the_timeout(heard):
    times = [request.time for request in heard["always 500"].requests]
    assert all(times[n + 1] - times[n] >= 0.375 * 2**n for n in range(len(times) - 1))
    assert heard["always 500"].only["status"] == GE
    assert "timeout of 10 s" in heard["always 500"].only["error"]
    assert heard["wait an hour"].outcome == (GE, 1)


@pytest.mark.parametrize("model", [OPENAI, ANTHROPIC])
def test_a_slow_body_is_under_the_one_time_limit(heard, model):
    slow = heard["trickle", model]
    assert slow.only["status"] == GE
    assert "timeout of 10 s" in slow.only["error"]
    assert "cost_usd" not in slow.detail["usage"]


@pytest.mark.parametrize(
    ("name", "variable"),
    [
        (("401", OPENAI), "OPENAI_API_KEY"),
        (("401", ANTHROPIC), "ANTHROPIC_API_KEY"),
        (("401", GEMINI), "GEMINI_API_KEY"),
        (("401", OPENROUTER), "OPENROUTER_API_KEY"),
        (("403", BEDROCK), "AWS_ACCESS_KEY_ID"),
        ("a bad Gemini key", "GEMINI_API_KEY"),
        (("404", OPENAI), "REWARDKIT_JUDGE"),
        ("no such provider", "REWARDKIT_JUDGE"),
    ],
)
def test_the_error_names_the_variable(heard, name, variable):
    assert variable in heard[name].only["error"]


def test_a_key_that_the_provider_quotes_is_kept_out_of_the_details(heard):
    assert "Incorrect key" in heard["quotes the key"].only["error"]
    assert "scripted-openai-key" not in json.dumps(heard["quotes the key"].detail)


@pytest.mark.parametrize("model", PROVIDERS)
def test_the_request_has_the_evidence_first_and_a_closed_schema(heard, model):
    (request,) = heard["a verdict", model].requests
    assert request.text.index("The submission's text.") < request.text.index("It is good")
    assert request.schema["required"] == ["reasoning", "score"]
    assert request.schema["properties"]["score"]["enum"] == ["yes", "no"]
    assert "cache" not in json.dumps(request.body)  # writing to it costs extra


def test_each_provider_gets_its_own_model_and_credential(heard):
    sent = {model: heard["a verdict", model].requests[0] for model in PROVIDERS}
    assert sent[OPENAI].headers["authorization"] == "Bearer sk-scripted-openai-key"
    assert sent[ANTHROPIC].headers["x-api-key"] == "sk-scripted-anthropic-key"
    assert sent[OPENROUTER].headers["authorization"] == "Bearer sk-scripted-openrouter-key"
    assert sent[OPENROUTER].body["model"] == "anthropic/claude-sonnet-4.5"
    assert sent[BEDROCK].path == "/model/us.anthropic.claude-sonnet-4-6/converse"
    assert "Credential=SCRIPTEDACCESSKEY/" in sent[BEDROCK].headers["authorization"]
    assert sent[GEMINI].path.startswith("/gemini/models/gemini-2.5-flash:generateContent")
    assert sent[GEMINI].body["generationConfig"]["response_mime_type"] == "application/json"


@pytest.mark.parametrize("model", PROVIDERS)
def test_a_shared_prefix_is_marked_where_the_provider_needs_that(heard, model):
    first, second = heard["shared", model].requests
    assert first.blocks[:-1] == second.blocks[:-1]
    mark = {ANTHROPIC: "cache_control", OPENROUTER: "cache_control", BEDROCK: "cachePoint"}
    assert mark[model] in first.blocks[-2] if model in mark else "cache" not in str(first.body)


def test_an_effort_goes_to_models_that_have_one(heard):
    def body(name):
        return heard[name].requests[0].body

    assert body("reasons")["reasoning_effort"] == "medium"
    assert body(("high", "openai/gpt-5.5"))["reasoning_effort"] == "high"
    assert body(("high", ANTHROPIC))["output_config"]["effort"] == "high"
    assert "thinking" in body(("high", BEDROCK))["additionalModelRequestFields"]
    assert body(("high", GEMINI))["generationConfig"]["thinkingConfig"]["thinkingBudget"] > 2048
    assert "high" in str(body(("high", OPENROUTER)))
    for name in (("a verdict", OPENAI), ("high", OPENAI), "a local model"):
        assert "reasoning_effort" not in body(name)
    assert "no effect" in heard["high", OPENAI].detail["warnings"][0]
    assert "warnings" not in heard["a verdict", OPENAI].detail


@pytest.mark.parametrize("model", [OPENAI, ANTHROPIC, BEDROCK, GEMINI])
def test_usage_has_tokens_and_an_estimated_cost(heard, model):
    usage = heard["a verdict", model].detail["usage"]
    assert (usage["input_tokens"], usage["output_tokens"]) == (100, 10)
    assert usage["models"][model]["cost_usd"] == usage["cost_usd"] > 0
    assert usage["cost_source"] == "litellm_estimate"


def test_there_is_a_cost_only_when_every_call_has_one(heard):
    once = heard["a verdict", OPENAI].detail["usage"]["cost_usd"]
    assert once == pytest.approx(100 * 0.15e-6 + 10 * 0.6e-6)
    assert heard["retried"].detail["usage"]["cost_usd"] == pytest.approx(2 * once)
    assert heard["429", OPENAI].detail["usage"]["cost_usd"] == once
    for name in ("a local model", "a Claude that litellm lacks", "no usage"):
        assert "cost_usd" not in heard[name].detail["usage"]
    stated = heard["stated cost"].detail["usage"]
    assert (stated["cost_usd"], stated.get("cost_source")) == (0.25, None)
    cached = heard["cache read"].detail["usage"]
    assert (cached["input_tokens"], cached["cache_read_input_tokens"]) == (5100, 5000)
