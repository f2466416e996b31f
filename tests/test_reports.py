"""The three pages, made by the real commands and opened in Chromium."""

import csv
import json
import shutil

import pytest
from playwright.sync_api import sync_playwright
from support.batch import Batch
from support.calibration import calibrate, report
from support.task import need

from pytest_rewardkit.cli import main
from pytest_rewardkit.report import heatmap, stored

# Each part breaks out of another place: an attribute, a title, a comment, a script, a template.
MARKUP = "\"'><img src=leak.png onerror=alert(1)>--><svg onload=alert(2)>{{7*7}}&lt;"
HOSTILE = f"</title></pre></script></style>{MARKUP}<script>alert(3)</script><iframe src=leak.html>"
FORMULA = "=1+1"


@pytest.fixture(scope="module")
def browser():
    chromium = need(shutil.which("chromium"), "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )


@pytest.fixture
def visit(browser):
    """Opens a page. Afterwards: it fetched nothing, ran nothing foreign, and fits a phone."""
    visits = []

    def open_page(path):
        page, events = browser.new_page(), []
        page.set_default_timeout(120_000)
        page.on("request", lambda request: events.append(request.url))
        page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda message: events.append(message.text))  # a refusal by the policy
        page.on("pageerror", events.append)
        page.goto(path.as_uri())
        visits.append((page, path, events))
        return page

    yield open_page
    for page, path, events in visits:
        assert page.locator("img, iframe, [onerror], [onload], [src]").count() == 0
        assert page.locator("script").count() == page.locator("style").count() == 1
        dangling = "links => links.filter(link => !document.querySelector(link.hash)).length"
        assert page.locator("a").evaluate_all(dangling) == 0
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        assert events == [path.as_uri()]
        page.close()


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_text_contents()]


def test_a_run_shows_its_tree_reasons_diffs_and_evidence(task, model, visit):
    model.script = lambda request: {"score": 4, "reasoning": f"judged {HOSTILE}"}
    task.work({"out.txt": f"one\n{HOSTILE}\n{model.env['OPENAI_API_KEY']}\n", "poem.txt": "a\nb\n"})
    task.checks(
        f"""
        rk.file_matches("poem.txt", "a\\nc\\n", name="poem")
        @criterion(description={HOSTILE.replace("{{7*7}}", "")!r})
        def raises(workspace):
            raise ValueError({HOSTILE!r} + "\\ud800" + "long" * 500)
        """,
        f"{MARKUP}/checks.py",
    )
    task.tests(
        {
            "quality/judge.toml": f"""
                judge = {{judge = "openai/gpt-4o-mini", files = ["out.txt", "absent.txt"]}}
                criterion = [{{name = {json.dumps(HOSTILE)}, description = "d", type = "likert"}}]
            """,
            "style/gated.py": "import rewardkit as rk\nrk.file_exists('out.txt')",
            "reward.toml": '[[reward]]\nname = "reward"\n[requires]\nstyle = ["quality"]',
        }
    )
    graded = task.pytest(f"--reward-html={task.folder}/run.html")
    assert graded.reward == 0.25
    page = visit(task.folder / "run.html")
    assert texts(page, ".card") == [
        "reward 0.25",
        f"{MARKUP} 0",
        "quality 0.75",
        "style not scored",
    ]
    assert texts(page, ".tree th") == ["reward", MARKUP, "quality", "style"]
    assert {"-c", "+b"} <= set(texts(page, ".added, .removed"))
    shown = page.text_content("main")
    for text in ("ValueError: ", "judged ", "one\n"):
        assert text + HOSTILE in shown
    assert "absent.txt missing" in " ".join(texts(page, "summary"))
    assert "answer: 4" in shown and model.env["OPENAI_API_KEY"] not in page.content()
    assert page.evaluate("getComputedStyle(document.querySelector('.cards')).display") == "grid"

    assert report(task, task.out.parent).code == 0
    assert (task.out.parent / "report.html").read_bytes() == (task.folder / "run.html").read_bytes()


def test_a_grader_error_shows_no_score(task, visit):
    task.checks("rk.file_not_exists('x')\n@criterion\ndef broken(workspace): return 7")
    task.launch("--html", task.folder / "run.html").assert_grader_error("outside [0, 1]")
    page = visit(task.folder / "run.html")
    assert "outside [0, 1]" in page.text_content(".notice.bad")
    assert texts(page, ".card") == [] and texts(page, ".tree .strong") == ["withheld"]


def test_several_trees_share_a_page(task, visit):
    other = shutil.copytree(task.checks("rk.file_exists('x')").tree, task.folder / "other")
    (other / "checks.py").write_text("import rewardkit as rk\nrk.file_not_exists('x')")
    program, *rest = task.launcher_command("--html", task.folder / "run.html")
    assert task.run([program, other, *rest]).code == 0
    page = visit(task.folder / "run.html")
    assert texts(page, ".card") == ["other/reward 1", "tests/reward 0"]
    assert texts(page, ".criterion b") == ["file_not_exists:x", "file_exists:x"]


def test_a_thousand_criteria_show_their_failures_first(task, visit):
    task.checks(
        """
        @criterion(shared=True)
        def fine(workspace, n): return n != 700
        for n in range(1000): rk.fine(n)
        """
    )
    assert task.launch("--html", task.folder / "run.html").reward == 0.999
    page = visit(task.folder / "run.html")
    assert texts(page, ".criterion:visible b") == ["fine:700"]
    page.click("text=999 criteria that passed")
    assert page.locator(".criterion:visible").count() == 1000


def test_a_regrade_shows_a_sortable_map_distributions_and_changes(task, visit):
    source = f"""
        rk.file_contains("out.txt", "%s", name={HOSTILE!r})
        @criterion
        def size(workspace):
            text = (workspace / "out.txt").read_text()
            if text == "broken":
                raise rk.GraderError({HOSTILE!r})
            return {{"score": len(text) / 4, "reasoning": {HOSTILE!r}}}
    """
    saved = {MARKUP: "abc", "best": "abab", "broken": "broken", "empty": {}, "short": "b"}
    batch = Batch(task.checks(source % "a")).workspaces(**saved)
    batch.regrade()
    task.checks(source % "b")
    assert batch.regrade("--html", task.folder / "map.html").code == 2
    page = visit(task.folder / "map.html")
    assert f"broken: checks.py: size: {HOSTILE}" in page.text_content(".notice.bad")
    assert texts(page, ".card .big, .card .big + p") == ["0.625", "mean of 4"]
    assert sum(int(text.split()[0]) for text in texts(page, ".histogram title")) == 4
    assert texts(page, "#changes tbody tr > *") == [
        "short",
        "reward 0.125 → 0.625",
        f"{HOSTILE} 0 → 1",
    ]
    assert texts(page, "#map td.changed") == ["0.62", "1"]
    size = page.locator("#map tbody td:last-child")
    assert size.all_text_contents() == ["0.75", "1", "!", "\N{MULTIPLICATION SIGN}", "0.25"]
    assert size.first.get_attribute("title") == f"0.75: {HOSTILE}"
    # A check that raised counts as 0, and the grader's failure counts as nothing.
    assert texts(page, "#map tfoot td:last-child") == ["0.5", "4"]
    for order in (["empty", "short", MARKUP, "best"], ["best", MARKUP, "short", "empty"]):
        page.click("#map thead >> text=reward")
        assert texts(page, "#map tbody th") == [*order, "broken"]

    # More cells than a page can hold: the criteria that changed are among those shown.
    line = json.loads((batch.out / "results.jsonl").read_text().splitlines()[0])
    line["criteria"] = {f"c.py::c{n}": {"value": 1, "status": "scored"} for n in range(200)}
    line["previous_criteria"] = {name: int(name != "c.py::c150") for name in line["criteria"]}
    lines = (json.dumps(line | {"submission": f"s{n}"}) + "\n" for n in range(500))
    (batch.out / "results.jsonl").write_text("".join(lines) + '{"cut off')
    assert report(task, batch.out).code == 0
    page = visit(batch.out / "report.html")
    assert page.locator("#map tbody tr").count() == page.locator("#map td.changed").count() == 500
    assert f"The {heatmap.MAX_CELLS // 500} of 200 criteria" in page.text_content("#map .head")
    assert page.locator("#criteria tbody tr").count() == 200


def test_a_calibration_shows_its_matrices_and_disagreements(task, model, visit):
    def script(request):
        verdict = request.verdict()
        for answer in verdict.values():
            answer["reasoning"] = f"{FORMULA} {HOSTILE}"
        return verdict

    model.script = script
    rubric = f"""
        judge = {{judge = "openai/gpt-4o-mini", files = ["out.txt"]}}
        criterion = [
            {{name = {json.dumps(HOSTILE)}, description = {json.dumps(HOSTILE)}}},
            {{name = "@same", description = "d"}},
            {{name = "length", description = "d", type = "numeric", min = -5, max = 5}},
        ]
    """
    task.tests({"judge.toml": rubric})
    labels = [
        (MARKUP, HOSTILE, "no", HOSTILE, HOSTILE, FORMULA),
        (MARKUP, HOSTILE, "no", "other"),
        (FORMULA, HOSTILE, "yes", "other", "+group", "a;=cmd"),
        (FORMULA, "@same", "yes"),
        (FORMULA, "length", -2),
    ]
    accept = 'criteria."*".kappa.min = 0.5'
    done = calibrate(task, {MARKUP: "a", FORMULA: "b"}, labels, accept=accept)
    assert done.code == 1, done.output
    page = visit(done.folder / "report.html")
    assert "Not accepted: 0 of 2" in page.text_content("#acceptance")
    assert texts(page, "#criterion-1 .matrix tbody tr > *") == ["no", "0", "1", "yes", "0", "1"]
    (case,) = texts(page, "#criterion-1 .review tbody tr")
    assert case.startswith(f"{MARKUP} {HOSTILE} {FORMULA} no") and case.endswith(HOSTILE)
    assert texts(page, "#criterion-2 .figures tr")[0].replace(" ", "") == "kappaundefined"
    assert texts(page, "#criterion-3 .axis span") == ["0", "3"]
    assert "uncalibrated" not in page.text_content("main").lower()

    task.tests({"judge.toml": rubric.replace('"d"', '"e"')})
    assert report(task, done.folder, "--html", task.folder / "later.html").code == 0
    page = visit(task.folder / "later.html")
    assert "the rubric judge.toml has changed" in page.text_content("#uncalibrated")
    assert texts(page, "#overview .tag.part") == ["uncalibrated"] * 3

    assert [row["label"] for row in done.rows] == ["0.0", "1.0", "1.0", "-2.0"]
    lines = (done.folder / "verdicts.csv").read_text("utf-8-sig").splitlines()
    for separator in ",;\t":
        cells = {cell.strip('" ') for row in csv.reader(lines, delimiter=separator) for cell in row}
        assert {cell for cell in cells if cell.startswith(("=", "+", "-", "@"))} <= {"-2.0"}


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({}, "holds none of"),
        ({"calibration.json": '{"format": 2}'}, "reads only format 1"),
        ({"calibration.json": '{"format": 1}'}, "the outputs are damaged"),
        ({"results.jsonl": "{\n"}, "results.jsonl:1: not valid JSON"),
        ({"reward-run.json": '{"format": 1}'}, "reward-details.json"),
        ({"results.jsonl": "", "report.html/kept": ""}, "is a directory"),
    ],
)
def test_what_cannot_be_reported_is_refused(task, capsys, files, said):
    assert main(["report", str(task.work(files).workspace)]) == 2
    assert said in capsys.readouterr().err
    assert all((task.workspace / name).exists() for name in files)


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (0.996, "0.996"),
        (0.9999999, "0.9999999"),
        (0.004, "0.004"),
        (-0.0, "0"),
        (None, "undefined"),
    ],
)
def test_rounding_makes_neither_full_marks_nor_a_zero(value, shown):
    assert stored.number(value, 2) == shown
