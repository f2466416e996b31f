"""What regrade is given: names, places, text for a spreadsheet, and test.sh."""

import csv
import io
import random

import pytest
from support.batch import Batch, snapshot
from support.hosts import need_mounts
from support.task import write_files

from pytest_rewardkit.batch.script import Script, read_script
from pytest_rewardkit.batch.spreadsheet import write_csv
from pytest_rewardkit.batch.submissions import find_submissions
from pytest_rewardkit.errors import ConfigError


@pytest.fixture
def batch(task):
    need_mounts()
    return Batch(task)


def test_names_that_clash_are_refused(batch, tmp_path):
    write_files(tmp_path, {"one/app/f": "", "two/app/f": "", "other/t/f": "", "bad\nname/f": ""})
    steps = batch.trial("t", {"steps/first/agent/f": ""})
    for pair in (("one/app", "two/app"), (steps, "other/t")):
        with pytest.raises(ConfigError, match=r"one/app and .*two/app are both|t and .*first are"):
            find_submissions([tmp_path / path for path in pair])
    with pytest.raises(ConfigError, match="printable"):
        find_submissions([tmp_path / "bad\nname"])
    (tmp_path / "second").symlink_to("two/app")
    paths = [tmp_path / "one/app", tmp_path / "second", steps, steps / "steps/first", steps]
    assert [found.name for found in find_submissions(paths)] == ["app", "second", "t/first"]


def test_places_that_would_lose_files_are_refused(task, batch):
    task.checks("rk.file_exists('out.txt')")
    batch.workspaces(a="")
    write_files(task.folder, {"full/notes.txt": "", "newer/results.jsonl": '{"format": 2}\n'})
    before = snapshot(batch.saved), snapshot(task.tree)
    for out, cause in [
        (batch.saved / "a/out", "overlaps"),
        (task.tree / "out", "overlaps"),
        (task.folder / "full", "neither empty"),
        (task.folder / "newer", "results.jsonl:1: its format is not 1"),
    ]:
        batch.out = out
        batch.regrade().assert_refused(cause)
    batch.regrade(submissions=[batch.saved / "absent"]).assert_refused("absent: a submission is")
    assert (snapshot(batch.saved), snapshot(task.tree)) == before
    assert (task.folder / "newer/results.jsonl").read_text() == '{"format": 2}\n'


def assert_no_formula(path):
    text = path.read_text(encoding="utf-8-sig")
    for separator in ",;\t":
        for row in csv.reader(io.StringIO(text), delimiter=separator):
            for cell in row:
                if cell.lstrip().startswith(("=", "+", "-", "@")):
                    float(cell.split(",")[0])


def test_names_and_errors_cannot_become_formulas(task, batch):
    task.tests({"reward.toml": "[scoring.'=x']\naggregation = 'weighted-sum'"}).checks(
        """
        @criterion
        def loud(workspace):
            if text := (workspace / "out.txt").read_text():
                raise rk.GraderError(text)
            return -2
        """,
        "=x.py",
    )
    batch.workspaces(**{"=1+1": "", "@SUM(A1)": "x;=cmd|a\n+1+1\x1b[2J", "-2+3": "", "日本 語": ""})
    done = batch.regrade()
    assert_no_formula(batch.out / "results.csv")
    assert [(row["submission"], row["'=x.py::loud"]) for row in done.rows] == [
        ("'-2+3", "-2.0"),
        ("'=1+1", "-2.0"),
        ("'@SUM(A1)", ""),
        ("日本 語", "-2.0"),
    ]
    assert "=1+1" in done.lines and "\x1b" not in done.output


def test_no_text_becomes_a_formula_whatever_the_separator(tmp_path):
    chance = random.Random(6)
    pieces = [*'=+-@,;\t\r\n" ', "A1"]
    rows = [["".join(chance.choices(pieces, k=6)) for _ in range(3)] for _ in range(3000)]
    write_csv(tmp_path / "table.csv", rows)
    assert_no_formula(tmp_path / "table.csv")


def of_pytest(*fields, **named):
    return Script(*fields, is_pytest=True, **named)


@pytest.mark.parametrize(
    ("text", "script"),
    [
        ("pytest --reward-out=/logs/verifier/reward.json /tests", of_pytest()),
        (
            "pip install pytest-rewardkit\r\n# pytest --reward-only=old\r\n"
            "uvx -p 3.13 --with pytest==8.4.1 \\\r\n pytest --reward-only gate -m 'not slow' "
            "--ctrf /logs/verifier/ctrf.json $TEST_DIR/test_a.py::test_b -rA > log 2>&1",
            of_pytest({"only": "gate"}, ["test_a.py::test_b"], ["-m", "not slow"]),
        ),
        (
            "for n in 1 2; do uvx --from harbor-rewardkit rewardkit /tests -m big "
            '--judge "$JUDGE" --workspace=/work --output /x && break; done',
            Script({"model": "big", "workspace": "/work"}),
        ),
        (
            "python -m rewardkit /tests -- -k fast",
            Script(selectors=["-k", "fast"], as_module=True),
        ),
        (
            "cd /tests; if python3 -m pytest test_a.py; then echo 1; fi",
            of_pytest(files=["test_a.py"], directory="/tests", as_module=True),
        ),
        ("rewardkit /tests --only a\nrewardkit /tests --only b\necho 'open", Script()),
        ('cd "$(dirname "$0")"\n(cd /app && make)\npytest', of_pytest(directory="/tests")),
        ("cd /tests; cd $WORK; pytest /tests", of_pytest()),
        (
            'cd src; export PYTHONPATH="$PWD/a${PYTHONPATH:+:$PYTHONPATH}"\n'
            "PYTHONPATH=/app:$PYTHONPATH:$OTHER pytest /tests",
            of_pytest(directory="src", python_path=["/app", "src/./a"]),
        ),
        (
            "export REWARDKIT_JUDGE=a/b REWARDKIT_MODEL=c\nrewardkit /tests -m d",
            Script({"judge": "a/b", "model": "d"}),
        ),
    ],
)
def test_reading_test_sh(tmp_path, text, script):
    write_files(tmp_path, {"test.sh": text.encode(), "test_a.py": ""})
    assert read_script(tmp_path) == script


def test_the_options_in_test_sh_hold_unless_others_are_typed(task, batch):
    task.tests(
        {
            "test.sh": "pytest --reward-aggregation=any-pass /tests/test_outputs.py",
            "test_outputs.py": "def test_a(): pass\ndef test_b(): assert False",
            "test_fixture_for_the_agent.py": "def test_c(): pass",
        }
    )
    done = batch.workspaces(a="").regrade()
    assert done.rewards == {"a": 1} and len(done.lines["a"]["criteria"]) == 2
    assert "From test.sh: --aggregation=any-pass test_outputs.py" in done.output
    assert batch.regrade("--aggregation=weighted-mean").rewards == {"a": 0.5}
