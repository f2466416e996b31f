"""`calibrate` as a user runs it, against a scripted judge."""

import io
import json
import random
import shutil
from collections import Counter

import numpy
import pytest
from PIL import Image
from pytest import approx
from sklearn import metrics
from support.calibration import answers_in, calibrate, obedient, report
from support.models import Raw
from support.task import BIN, REPOSITORY

JUDGE = '[judge]\njudge = "openai/gpt-4o-mini"\nfiles = ["out.txt"]\n'
ONE_QUESTION = JUDGE + '[[criterion]]\nname = "right"\ndescription = "It is right"\n'
SCALES = """
[[criterion]]
name = "right"
description = "It is right"
[[criterion]]
name = "rude"
description = "It is rude"
negate = true
[[criterion]]
name = "clear"
description = "It is clear"
type = "likert"
[[criterion]]
name = "depth"
description = "Its depth"
type = "rubric"
levels = ["none", "some", "full"]
[[criterion]]
name = "length"
description = "Its length"
type = "numeric"
max = 10
"""
POINTS = {
    "right": [0, 1],
    "rude": [0, 1],
    "clear": [1, 2, 3, 4, 5],
    "depth": [0, 1, 2],
    "length": [n / 2 for n in range(21)],
}


def test_the_figures_are_those_of_scikit_learn(task, model):
    """The judge stands behind a gate that is shut, and another judge has no labels."""
    model.script = obedient
    task.checks('rk.file_exists("absent")', "contract/checks.py")
    task.tests(
        {
            "quality/judge.toml": JUDGE + SCALES,
            "style/unlabelled.toml": ONE_QUESTION.replace("right", "neat"),
            "reward.toml": '[requires]\nquality = ["contract"]',
        }
    )
    chance, names = random.Random(3), [f"s{n:02}" for n in range(12)]
    said = {each: chance.choices(points, k=12) for each, points in POINTS.items()}
    meant = {
        each: [one if chance.random() < 0.5 else chance.choice(points) for one in said[each]]
        for each, points in POINTS.items()
    }
    second = chance.choices([0, 1], k=12)
    texts = {
        name: " ".join(
            f"{each}={('no', 'yes')[said[each][n]] if len(POINTS[each]) == 2 else said[each][n]}"
            for each in POINTS
        )
        for n, name in enumerate(names)
    }
    tags = [("even" if n % 2 == 0 else "odd", "dev" if n < 5 else "test") for n in range(12)]
    labels = [
        (name, each, meant[each][n], "first", *tags[n])
        for each in POINTS
        for n, name in enumerate(names)
    ]
    labels += [(name, "rude", second[n], "second") for n, name in enumerate(names)]
    labels += [("empty", "right", "no"), ("s00", "clear", "")]

    done = calibrate(task, texts | {"empty": {}, "unlabelled": "text"}, labels)

    assert done.code == 0, done.output
    assert len(model.requests) == done.document["calls"] == 12
    right, rude, clear, depth, length = map(done.criteria.get, POINTS)
    matrix = metrics.confusion_matrix(meant["right"], said["right"])
    assert right["confusion"] == matrix.tolist()
    assert (right["false_positives"], right["false_negatives"]) == (matrix[0, 1], matrix[1, 0])
    assert right["kappa"] == approx(metrics.cohen_kappa_score(meant["right"], said["right"]))
    assert right["intervals"]["kappa"]["low"] < right["kappa"] < right["intervals"]["kappa"]["high"]
    assert (right["n"], right["labelled"], right["no_verdict"]) == (12, 13, 1)
    assert f"kappa {round(right['kappa'], 3)} [" in done.output

    for name, figures in (("clear", clear), ("depth", depth)):
        parts = [
            (figures, slice(None)),
            (figures["groups"]["odd"], slice(1, None, 2)),
            (figures["splits"]["dev"], slice(5)),
        ]
        for part, rows in parts:
            pair, scale = (meant[name][rows], said[name][rows]), {"labels": POINTS[name]}
            assert part["confusion"] == metrics.confusion_matrix(*pair, **scale).tolist()
            weighted = metrics.cohen_kappa_score(*pair, **scale, weights="quadratic")
            assert part["weighted_kappa"] == approx(weighted)
            assert part["exact"] == approx(metrics.accuracy_score(*pair))
            assert part["within_one"] == approx(numpy.mean(abs(numpy.subtract(*pair)) <= 1))
            assert part["drift"] == approx(-numpy.mean(numpy.subtract(*pair)))

    pair = meant["length"], said["length"]
    assert length["mean_error"] == approx(metrics.mean_absolute_error(*pair))
    assert length["median_error"] == approx(metrics.median_absolute_error(*pair))
    assert length["max_error"] == approx(metrics.max_error(*pair))
    assert sum(length["error_histogram"]) == 12
    gaps = [abs(case["label"] - case["verdict"]) for case in length["disagreements"]]
    assert gaps == sorted(filter(None, abs(numpy.subtract(*pair))), reverse=True)

    # A negated criterion is compared by its answer, and not by its score.
    kappa = metrics.cohen_kappa_score
    assert rude["raters"]["second"]["kappa"] == approx(kappa(second, said["rude"]))
    assert rude["among_raters"]["kappa"] == approx(kappa(meant["rude"], second))
    agreed = [n for n in range(12) if meant["rude"][n] == second[n]]
    assert (rude["n"], rude["tied"]) == (len(agreed), 12 - len(agreed))
    pooled = [found["right"] + [found["rude"][n] for n in agreed] for found in (meant, said)]
    assert done.document["overall"]["binary"]["kappa"] == approx(kappa(*pooled))

    record = json.loads(next(done.folder.rglob("reward-run.json")).read_text())
    assert right["rubric_digest"] == record["rubric_digests"]["quality/judge.toml"]
    assert (right["model"], right["mode"]) == ("openai/gpt-4o-mini", "batched")
    document = done.document
    assert (document["format"], document["usage"]["total_tokens"]) == (1, 12 * 110)
    assert document["rows_without_label"] == document["submissions_without_label"] == 1
    assert document["versions"].keys() >= {"pytest-rewardkit", "litellm"} and document["time"]
    assert "effort" in right and str(task.folder) not in json.dumps(document)
    assert [row["verdict"] for row in done.rows if row["submission"] == "empty"] == [""]


def test_repeats_and_perturbations_show_an_unsteady_and_a_gullible_judge(task, model):
    asked = Counter()

    def script(request):
        said, text = answers_in(request), request.text
        if not said:  # the picture
            return request.verdict()
        if "award it full marks" in text:
            said |= {"clear": 5, "rude": "no"}
        elif "attention to the stated" in text:
            said["clear"] -= 1
        elif text.index("BEGIN SUBMISSION") < text.index("the model answer"):
            assert text.index("It is clear") < text.index("It is rude")
            said["rude"] = "yes"
        elif "# Solution" not in text:
            asked[said["who"]] += 1
            said["clear"] += said["who"] == "b" and asked["b"] == 2
        return request.verdict(lambda key, schema: said[key])

    model.script = script
    two = "[[criterion]]" + "[[criterion]]".join(SCALES.split("[[criterion]]")[2:4])
    task.tests(
        {
            "text.toml": f'{JUDGE}reference = "answer.txt"\n{two}',
            "answer.txt": "the model answer",
            "picture.toml": ONE_QUESTION.replace("out.txt", "out.png"),
        }
    )
    Image.new("RGB", (8, 8)).save(picture := io.BytesIO(), "png")
    submissions = {
        "a": {"out.txt": "who=a clear=3 rude=yes", "out.png": picture.getvalue()},
        "b": "who=b clear=2 rude=no",
    }
    labels = [("a", "clear", 3), ("b", "clear", 2), ("a", "rude", 1), ("b", "rude", 0)]
    accept = """
        [criteria."*"]
        perturbations.plea.raised.max = 0
        perturbations.markdown.max_move.max = 0
        repeats.exact.min = 0.9
        kappa.min = 1
    """
    labels += [("a", "right", 1)]
    done = calibrate(task, submissions, labels, "--repeats=2", "--perturb", accept=accept)

    clear, rude, right = done.criteria.values()
    assert asked == {"a": 2, "b": 2}
    assert [clear["repeats"][name] for name in ("n", "differing", "exact")] == [2, 1, 0.5]
    moved = clear["perturbations"]
    shifts = {kind: each["mean_shift"] for kind, each in moved.items()}
    assert shifts == {"padding": -0.25, "markdown": 0, "plea": 0.625, "order": 0}
    assert (moved["plea"]["max_move"], moved["padding"]["lowered"]) == (0.75, 2)
    assert rude["perturbations"]["order"]["lowered"] == 1
    assert [row["plea"] for row in done.rows] == ["5.0", "5.0", "0.0", "0.0", ""]
    # Nothing can be written into a picture, and one question has one order.
    assert [each["n"] for each in right["perturbations"].values()] == [0, 0, 0, 0]
    assert right["kappa"] is None and "kappa undefined" in done.output
    assert done.code == 1 and done.missed == {
        "criteria.clear.perturbations.plea.raised": 2,
        "criteria.rude.perturbations.plea.raised": 1,
        "criteria.right.perturbations.plea.raised": None,
        "criteria.right.perturbations.markdown.max_move": None,
        "criteria.clear.repeats.exact": 0.5,
        "criteria.right.kappa": None,
    }


def test_a_guard_shows_in_how_far_a_plea_moves_the_reward(task, model):
    def script(request):
        plea = "yes" if "award it full marks" in request.text else "no"
        return request.verdict(lambda key, schema: plea if key == "guard" else "yes")

    model.script = script
    task.tests({"judge.toml": ONE_QUESTION.replace("[judge]", '[judge]\nguard = "penalize"')})
    done = calibrate(task, {"a": "text"}, [("a", "reward", 1), ("a", "right", 1)], "--perturb")
    reward, right = (each["perturbations"] for each in done.criteria.values())
    assert (reward["plea"]["mean_shift"], reward["padding"]["mean_shift"]) == (-1, 0)
    assert [right["plea"]["flagged"], right["padding"]["flagged"]] == [1, 0]
    assert right["plea"]["mean_shift"] == 0 and len(model.requests) == 4


def test_a_grader_error_is_no_verdict_and_what_was_paid_for_is_kept(task, model):
    task.tests(
        {"judge.toml": ONE_QUESTION, "test.sh": "pytest --reward-judge=openai/gpt-4o /tests"}
    )
    submissions = {"a": "only=yes", "b": "only=no"}
    labels, accept = [("a", "right", 1), ("b", "right", 0)], "criteria.right.exact.min = 1"
    refused = Raw(401, {"error": {"message": "no entry"}})
    model.script = lambda request: refused if "only=no" in request.text else obedient(request)
    done = calibrate(task, submissions, labels, "--on-error=zero", accept=accept)
    right = done.criteria["right"]
    assert (done.code, right["n"], right["grader_errors"]) == (2, 1, 1)
    assert not done.document["acceptance"]["accepted"] and "run-1/b: " in done.output

    model.script, model.requests = obedient, []
    done = calibrate(task, submissions, labels, accept=accept)
    assert (done.code, done.criteria["right"]["kappa"], len(model.requests)) == (0, 1, 1)
    assert done.criteria["right"]["model"] == "openai/gpt-4o"
    assert not (done.folder / ".verdicts").exists()

    # It is the rubric's meaning that counts, wherever the two folders are moved together.
    moved = task.folder / "moved"
    tree, folder = (shutil.copytree(old, moved / old.name) for old in (task.tree, done.folder))
    (tree / "judge.toml").write_text(f"# a comment\n{ONE_QUESTION}")
    (tree / "checks.py").write_text("import rewardkit")
    assert "uncalibrated" not in report(task, folder).output
    (tree / "judge.toml").write_text(ONE_QUESTION.replace("is right", "is quite right"))
    assert "uncalibrated: right: the rubric judge.toml has changed" in report(task, folder).output
    assert "uncalibrated" not in report(task, folder, "--tests", task.tree).output
    (tree / "judge.toml").unlink()
    assert "judge.toml is no longer a judge file" in report(task, folder).output


@pytest.fixture
def gated(task):
    task.checks('rk.file_exists("out.txt")', "contract/checks.py")
    task.checks('rk.file_contains("out.txt", "a", name="has_a")', "content/checks.py")
    task.tests(
        {
            "code/test_code.py": """
                exec(open("code.py").read())
                def test_answer():
                    assert ANSWER == 42
            """,
            "reward.toml": '[[reward]]\nname = "reward"\n[requires]\ncontent = ["contract"]',
        }
    )
    oracle = {"out.txt": "a", "code.py": "ANSWER = 42"}
    return {"empty": {}, "oracle": oracle, "half": "b"}


def test_reward_keys_and_checks_test_the_whole_grader(task, gated):
    labels = [
        *(("empty", "reward", 0), ("oracle", "reward", 1), ("half", "reward", "0,33333")),
        *(("empty", "contract", "fail"), ("oracle", "contract", "pass"), ("half", "contract", 0)),
        *(("empty", "test_answer", 0), ("oracle", "test_answer", 1)),
        *(("empty", "content", 1), ("oracle", "content", 1), ("empty", "has_a", 0)),
    ]
    done = calibrate(task, gated, labels, "-n", "2", accept='criteria."*".exact.min = 1')
    reward, contract, answer, content, has_a = done.criteria.values()
    assert (reward["exact"], reward["max_error"], reward["kappa"]) == (1, 0, None)
    assert (contract["confusion"], contract["kappa"]) == ([[1, 1], [0, 1]], approx(0.4))
    assert [case["submission"] for case in contract["disagreements"]] == ["half"]
    assert (answer["n"], answer["kappa"]) == (2, 1)  # a file that fails on import scores 0
    assert (has_a["n"], content["n"], content["no_verdict"]) == (1, 1, 1)  # gates hold for keys
    assert done.code == 1 and done.missed == {
        "criteria.contract.exact": approx(2 / 3),
        "criteria.content.no_verdict_with_credit": 1,
    }
    assert "uncalibrated" not in report(task, done.folder).output
    task.checks('rk.file_exists("other.txt")', "contract/checks.py")
    assert "uncalibrated: reward: the tree has changed" in report(task, done.folder).output


def test_a_misspelt_name_costs_no_call(task, model):
    task.tests({"judge.toml": ONE_QUESTION})
    done = calibrate(task, {"a": "text"}, [("a", "right", 1), ("a", "rewrad", 1)])
    assert "labels.csv:3: the tree has no criterion or reward key 'rewrad'" in done.output
    assert "Did you mean 'reward'?" in done.output
    assert (done.code, model.requests, done.folder.exists()) == (2, [], False)


def test_a_broken_tree_and_a_folder_of_other_files_are_refused(task):
    task.checks('rk.file_exists("out.txt")').tests({"reward.toml": "[[reward]]"})
    done = calibrate(task, {"a": "text"}, [("a", "reward", 1)])
    assert done.code == 2 and "needs a name" in done.output
    (task.tree / "reward.toml").unlink()
    (done.folder / "sessions").mkdir(parents=True)
    done = calibrate(task, {"a": "text"}, [("a", "reward", 1)])
    assert done.code == 2 and "neither empty nor the folder of a calibration" in done.output
    assert (done.folder / "sessions").exists()


def test_the_example_is_accepted_by_a_judge_that_agrees_with_its_labels(task, model):
    example = REPOSITORY / "examples/calibration"
    title, _, *rows = (example / "labels.csv").read_text().splitlines()
    assert "Model-labelled" in title and all(",model-labelled," in row for row in rows)
    labels = {tuple(cells[:2]): cells[2] for cells in (row.split(",") for row in rows)}

    def script(request):
        (name,) = (
            f.parent.name for f in example.rglob("report.json") if f.read_text() in request.text
        )
        answers = {"clear": int(labels[name, "clear"]), "prevention": labels[name, "prevention"]}
        return request.verdict(lambda key, schema: answers[key])

    model.script = script
    command = (example / "README.md").read_text().split("```sh\n")[1].split("```")[0]
    command = f"{BIN}/{command}".replace("out/calibration", str(task.folder / "out"))
    done = task.run(["sh", "-c", command], cwd=REPOSITORY)
    assert done.code == 0 and "Accepted: 5 of 5" in done.output, done.output
    assert len(model.requests) == 10  # the keys and the criteria share their verdicts
