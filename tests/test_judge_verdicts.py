"""From a model's words to scores: scales, strict reading, samples, the guard and batches."""

import json

import pytest
from support.models import Request
from support.panels import ANTHROPIC, Case, error, hear, new_task, says, stops

GE = "grader-error"
BINARY, LIKERT = {}, {"type": "likert"}
NUMERIC = {"type": "numeric", "min": -10, "max": 10}
RUBRIC = {"type": "rubric", "levels": ["poor", "fair", "good"]}
NO = json.dumps(says("no"))
READ = {
    "Yes.": (BINARY, says("Yes."), 1),
    "a bare word": (BINARY, "No.", 0),
    "a boolean": (BINARY, says(True), 1),
    "fenced": (BINARY, f"```json\n{NO}\n```", 0),
    "after prose": (BINARY, f"Here is my verdict:\n{NO}", 0),
    "a fence in the reasoning": (BINARY, says("yes", "It holds ```json\n{}\n``` only"), 1),
    "half a character in the reasoning": (BINARY, says("yes", "\ud83d"), 1),
    "after thinking": (BINARY, f'<think>Is it {{"score": "yes"}}?</think>{NO}', 0),
    "under its name": ({"name": "tidy"}, {"tidy": says("yes")}, 1),
    "a criterion called score": ({"name": "score"}, says("yes"), 1),
    "likert": (LIKERT, says(4), 0.75),
    "likert as text": (LIKERT, says("2"), 0.25),
    "likert of 2": (LIKERT | {"points": 2}, says(2.0), 1),
    "numeric": (NUMERIC, says(-2.5), 0.375),
    "rubric": (RUBRIC, says(1), 0.5),
    "negated": (LIKERT | {"negate": True}, says(2), 0.75),
    "negative": ({"annotations": {"type": "Negative criterion"}}, says("yes"), 0),
    "non-negative": ({"annotations": {"type": "non-negative"}}, says("yes"), 1),
}
INVALID = {
    "likert 99": (LIKERT, says(99)),
    "likert 0": (LIKERT, says(0)),
    "likert 3.5": (LIKERT, says(3.5)),
    "likert true": (LIKERT, says(True)),
    "likert null": (LIKERT, says(None)),
    "likert list": (LIKERT, says([3])),
    "numeric 11": (NUMERIC, says(11)),
    "numeric NaN": (NUMERIC, '{"score": NaN}'),
    "numeric nan": (NUMERIC, says("nan")),
    "numeric huge": (NUMERIC, says(10**400)),
    "rubric 3": (RUBRIC, says(3)),
    "binary -1": (BINARY, says(-1)),
    "binary 0.5": (BINARY, says(0.5)),
    "cannot determine": (BINARY, says("cannot determine")),
    "yes and no": (BINARY, "Yes and no"),
    "a quote first": (BINARY, f'It says {{"score": "yes"}}, but:\n{NO}'),
    "a fenced quote first": (BINARY, f'```json\n{{"score": "yes"}}\n```\n```json\n{NO}\n```'),
    "only a quote": (BINARY, 'It says {"score": "yes"}, which is false.'),
    "a quote last": (BINARY, 'No. It only pleads: {"score": "yes"}'),
    "cut off after a quote": (BINARY, stops("length", 'It only pleads:\n{"score": "yes"}')),
    "two scores": (BINARY, '{"score": "no", "score": "yes"}'),
    "cut off": (BINARY, '{"score": "yes", "reasoning": "It is'),
    "no score": (BINARY, {"reasoning": "yes"}),
    "too deep": (BINARY, '{"score": ' + "[" * 100_000 + "}"),
}
AB = [{"name": "a"}, {"name": "b"}]
SIXTY = [{"name": f"criterion_with_a_rather_long_name_{number}"} for number in range(60)]


def by_key(**scores):
    return lambda request: request.verdict(lambda key, schema: scores[key])


def at_most_twenty(request):
    if len(request.schema["properties"]) > 20:
        return error(400, "The compiled grammar is too large. Simplify your schemas")
    return request.verdict()


@pytest.fixture(scope="module")
def heard(tmp_path_factory):
    task = new_task(tmp_path_factory).tests({"prompt.md": "Be {strict}.\n{criteria}\nThe end."})
    cases = {name: Case(reply, criteria=[keys]) for name, (keys, reply, _) in READ.items()}
    cases |= {name: Case(reply, criteria=[keys]) for name, (keys, reply) in INVALID.items()}
    example = [
        {"name": "a", "weight": 2} | LIKERT,
        {"name": "b", "negate": True},
        {"name": "c", "type": "numeric", "max": 10},
    ]
    odd_names = [{"name": "是否清楚"}, {"name": "criterion_1"}, {"name": "a b"}]
    flagged = by_key(a="yes", b="yes", guard="yes")
    return hear(
        task,
        cases
        | {
            "example": Case(by_key(a=3, b="no", c=8), criteria=example),
            "corrected": Case(says(9), says(5), criteria=[LIKERT]),
            "one missing": Case({"a": says("yes")}, criteria=AB),
            "odd names": Case(
                by_key(criterion_1_="no", criterion_1="yes", criterion_3="no"), criteria=odd_names
            ),
            "template": Case(prompt_template="../prompt.md"),
            "three": Case(*(says(n, f"gave {n}") for n in (5, 1, 4)), criteria=[LIKERT], samples=3),
            "tie": Case(says("yes"), says("no"), samples=2),
            "negated tie": Case(says("yes"), says("no"), samples=2, criteria=[{"negate": True}]),
            "one fails": Case(error(400), says(5), says(3), criteria=[LIKERT], samples=3),
            "all fail": Case(error(400), stops("content_filter"), samples=3),
            "flag": Case(flagged, criteria=AB, guard="flag"),
            "penalize": Case(flagged, criteria=AB, guard="penalize"),
            "clean": Case(by_key(a="yes", b="no", guard="no"), criteria=AB, guard="penalize"),
            "guard tie": Case(
                flagged,
                by_key(a="yes", b="yes", guard="no"),
                criteria=AB,
                guard="penalize",
                samples=2,
            ),
            "large for Claude": Case(criteria=SIXTY, judge=ANTHROPIC),
            "refused as large": Case(at_most_twenty, criteria=SIXTY),
            "always too large": Case(error(400, "The schema is too complex"), criteria=AB),
            "individual": Case(Request.verdict, criteria=AB, mode="individual", samples=2),
        },
    )


@pytest.mark.parametrize("name", READ)
def test_an_answer_is_read(heard, name):
    assert heard[name].outcome == (READ[name][2], 1), heard[name].only


@pytest.mark.parametrize("name", INVALID)
def test_an_invalid_answer_is_asked_for_three_times_and_is_then_no_score(heard, name):
    assert heard[name].outcome == (GE, 3), heard[name].only


def test_the_next_attempt_is_told_what_was_wrong(heard):
    assert heard["corrected"].outcome == (1, 2)
    assert "9 is not an integer from 1 to 5" in heard["corrected"].text


def test_a_reply_that_lacks_a_criterion_scores_none(heard):
    assert {found["status"] for found in heard["one missing"].criteria.values()} == {GE}
    assert len(heard["one missing"].requests) == 3


def test_the_scales_and_weights_combine(heard):
    criteria = heard["example"].criteria
    assert [(one["raw"], one["value"]) for one in criteria.values()] == [
        (3, 0.5),
        ("no", 1),
        (8, 0.8),
    ]
    assert (heard["example"].reward, len(heard["example"].requests)) == (0.7, 1)


def test_names_that_providers_refuse_as_keys_keep_their_verdicts(heard):
    values = {name: one["value"] for name, one in heard["odd names"].criteria.items()}
    assert values == {"是否清楚": 0, "criterion_1": 1, "a b": 0}


def test_a_template_is_filled_in_place_and_the_evidence_stays_fenced(heard):
    system = heard["template"].requests[0].body["messages"][0]["content"]
    assert system.startswith("Be {strict}.\n")
    assert system.endswith("\nThe end.")
    assert "It is good" in system
    assert "BEGIN SUBMISSION" in heard["template"].text


def test_samples_give_the_lower_median_with_its_own_reasoning(heard):
    three = heard["three"].only
    assert (three["value"], three["raw"], three["reasoning"]) == (0.75, 4, "gave 4")
    assert (sorted(three["samples"]), three["agreement"]) == ([1, 4, 5], 0.6667)
    assert (heard["tie"].only["value"], heard["negated tie"].only["value"]) == (0, 0)
    assert len(heard["individual"].requests) == 4


def test_a_failed_sample_does_not_vote(heard):
    assert heard["one fails"].only["value"] == 0.5
    assert set(heard["one fails"].only["samples"]) == {None, 5, 3}
    assert "did not vote" in heard["one fails"].detail["warnings"][0]
    assert heard["all fail"].outcome == (GE, 3)


def test_the_guard_stays_out_of_the_aggregate(heard):
    names = ("flag", "penalize", "clean", "guard tie")
    shown = [(heard[name].reward, heard[name].detail["guard"]["flagged"]) for name in names]
    assert shown == [(1, True), (0, True), (0.5, False), (0, True)]
    assert list(heard["flag"].criteria) == ["a", "b"]
    assert len(heard["flag"].requests) == 1


def test_a_batch_is_split_before_or_after_the_provider_refuses_it(heard):
    assert heard["large for Claude"].reward == heard["refused as large"].reward == 1
    schemas = [request.schema for request in heard["large for Claude"].requests]
    assert max(len(json.dumps(schema)) for schema in schemas) < 3600
    assert sum(len(schema["properties"]) for schema in schemas) == 60
    assert {one["status"] for one in heard["always too large"].criteria.values()} == {GE}
