"""Labels as people save them, and thresholds: all that is read before a judge is paid."""

import codecs
import json

import pytest

from pytest_rewardkit.batch.calibration import labels, rows
from pytest_rewardkit.batch.calibration.subjects import Catalogue
from pytest_rewardkit.batch.script import Script
from pytest_rewardkit.batch.submissions import Submission
from pytest_rewardkit.cli import main
from pytest_rewardkit.settings import Settings
from pytest_rewardkit.tree.layout import scan

TREE = {
    "judge.toml": """
        judge = {files = ["out.txt"]}
        criterion = [
            {name = "right", id = "R-1", description = "d"},
            {name = "rude", description = "d", negate = true},
            {name = "clarté", description = "d", type = "likert"},
            {name = "depth", description = "d", type = "rubric", levels = ["None", "Some", "Full"]},
            {name = "share", description = "d", type = "numeric"},
            {name = "words", description = "d", type = "numeric", min = -10, max = 5000},
            {name = "twice", description = "d"},
        ]
    """,
    "more/other.toml": 'criterion = [{name = "twice", description = "d"}]\njudge = {}',
}
HEADER = "submission,criterion,label\n"
CLEAN = HEADER + "a,right,yes\nb,right,no\na,clarté,4\nb,share,0.5\n"
MEANT = {("a", "right"): 1, ("b", "right"): 0, ("a", "clarté"): 4, ("b", "share"): 0.5}
GERMAN = (
    "submission;criterion;label\r\na;right;WAHR\r\nb;right;FALSCH\r\na;clarté;4,0\r\nb;share;0,5"
)


@pytest.fixture
def file(task):
    task.tests(TREE)
    for name in "ab":
        (task.folder / name).mkdir()
    return task.folder / "labels.csv"


def save(file, content):
    file.write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.fixture
def read(task, file):
    def cases(content):
        save(file, content)
        given = [Submission(name=name, workspace=task.workspace, trajectory=file) for name in "ab"]
        paired = labels.with_submissions(rows.read_rows(file), given, file)
        catalogue = Catalogue(Settings(tests=task.tree), scan(task.tree), Script(), task.workspace)
        return labels.cases_of(paired, catalogue.resolve(paired))

    return cases


@pytest.fixture
def refusal(task, file, capsys):
    def said(content, *more):
        save(file, content)
        out = task.folder / "out"
        words = ["calibrate", task.tree, task.folder / "a", task.folder / "b", "--out", out]
        assert main(list(map(str, [*words, "--labels", file, *more]))) == 2
        assert not out.exists()
        return capsys.readouterr().err

    return said


def as_json(key=str):
    return "\n".join(
        json.dumps({key("submission"): name, key("criterion"): criterion, key("label"): label})
        for (name, criterion), label in MEANT.items()
    )


SAVED = {
    "clean": CLEAN,
    "excel": codecs.BOM_UTF8 + CLEAN.replace("\n", "\r\n").encode(),
    "old mac": CLEAN.replace("\n", "\r"),
    "german": GERMAN,
    "declared separator": "sep=;\r\n" + GERMAN,
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "bars": CLEAN.replace(",", "|"),
    "quoted decimal comma": CLEAN.replace("0.5", '"0,5"'),
    "all quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.split()),
    "spaces": CLEAN.replace(",", " , "),
    "upper case": CLEAN.upper(),
    "decomposed accent": CLEAN.replace("é", "e\u0301"),
    "title": '"Labels, by criterion; for each submission",,\n,,\n\n' + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n,,\n\n"),
    "empty columns": "\n".join(f",{line},," for line in CLEAN.split()),
    "joined files": CLEAN + CLEAN,
    "not labelled yet": CLEAN + "a,depth,\nb,depth,n/a\nunknown,unknown,\nend of file\n",
    "notes in another encoding": b"note,submission,criterion,label\n"
    + b"".join(b'"caf\xe9,\n""x""",%s\n' % line.encode() for line in CLEAN.split()[1:]),
    "by id and by file": CLEAN.replace("a,right", "a,R-1").replace("b,r", "b,judge.toml::r"),
    "json lines": as_json(),
    "json lines from windows": codecs.BOM_UTF8
    + as_json(str.title).replace("\n", "\r\n\r\n").encode(),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_to_save_them_reads_the_same(read, name):
    cases = read(SAVED[name])
    assert {(case.submission.name, case.subject.name): case.label for case in cases} == MEANT


@pytest.mark.parametrize(
    ("criterion", "written", "meant"),
    [
        *(("right", word, 1) for word in ("Yes.", "Y", "TRUE", "1", "1.0", "pass")),
        *(("right", word, 0) for word in ("No", "false", "0", "Fail")),
        ("rude", "yes", 1),  # the answer to the question, whatever it scores
        ("depth", "0", 0),
        ("depth", "full", 2),
        ("depth", "None", 0),
        ("share", "80 %", 0.8),
        ("share", "1,000", 1),
        ("share", "5E-2", 0.05),
        ("words", "\N{MINUS SIGN}2,5", -2.5),
        *(("words", text, 1234.5) for text in ("1,234.5", "1.234,5", "1\xa0234,5")),
        ("words", "0,125", 0.125),
        ("clarté", "\uff13", 3),
    ],
)
def test_a_label_is_on_its_criterions_scale(read, criterion, written, meant):
    (case,) = read(f'{HEADER}a,{criterion},"{written}"')
    assert case.label == pytest.approx(meant)


def test_a_json_number_is_never_unclear(read):
    assert read('{"submission": "a", "criterion": "words", "label": 1.234}')[0].label == 1.234


def test_raters_give_their_median_and_a_tie_gives_no_label(read):
    given = {"right": "110", "rude": "10", "clarté": "5243", "share": "01"}
    lines = (
        f"a,{criterion},{label},r{rater},{'Hard' if rater else 'hard'}"
        for criterion, each in given.items()
        for rater, label in enumerate(each)
    )
    cases = read("\n".join(["submission,criterion,label,rater,group", *lines]))
    assert [case.label for case in cases] == [1, None, 3, 0.5]
    assert all(case.tags == {"group": "hard"} for case in cases)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "there is no column called submission"),
        ("submission,criterion,score\na,right,1", "no column called label"),
        ("submission,criterion,label,Label\na,right,1,0", ":1: two columns are called label"),
        (HEADER, "there are no labels"),
        (HEADER + "a,right,maybe", ":2: a, right: 'maybe' is not yes, no, 1 or 0"),
        (HEADER + "a,right,0.5", "is not yes, no"),
        (HEADER + "a,rude,pass", "unclear for a negated criterion"),
        (HEADER + "a,clarté,0", "'0' is not an integer from 1 to 5"),
        (HEADER + "a,clarté,3.5", "not an integer"),
        (HEADER + "a,clarté,yes", "not an integer"),
        (HEADER + "a,depth,3", "from 0 to 2"),
        (HEADER + "a,share,nan", "not a number from 0 to 1"),
        (HEADER + "a,words,50%", "not a number"),
        (HEADER + "a,words,1.234", "'1.234' is unclear; write 1234 or 1.2340"),
        (HEADER + "a,share,0,5", ":2: a cell has no heading"),
        ("submission,criterion,label,rater\na,share,0,5,", ":2: a cell has no heading"),
        (HEADER + "a;right;1", ":2: its separator is not ','"),
        (HEADER + 'a,right,"yes\nb,right,no', ":2: not valid CSV"),
        ("Title\n\n" + HEADER + "a,right,1\n,clarté,2", ":5: there is a label, but no submission"),
        (HEADER + "aa,right,1", "no submission called 'aa' was given. Did you mean 'a'?"),
        (HEADER + "a,twice,1", "write judge.toml::twice or more/other.toml::twice"),
        (HEADER + "a,right,1\nA,right,0", ":3: a, right: an earlier row has another label"),
        (
            "submission,criterion,label,split\na,right,1,dev\na,right,1,test",
            "an earlier row has the split 'dev'",
        ),
        (CLEAN.encode("cp1252"), ':4: the criterion is not valid UTF-8; save it as "CSV UTF-8"'),
        (b"PK\x03\x04...", "this is a workbook"),
        ('{"submission": "a", "criterion": "right"}', ":1: expected an object with"),
        (as_json() + '\n{"submission": ', ":5: not one JSON object a line"),
        ('{"submission": "a", "criterion": "right", "label": [1]}', "must be text or a number"),
    ],
)
def test_what_could_be_misread_is_refused(refusal, file, content, said):
    message = refusal(content)
    assert message.startswith(f"error: {file}") and said in message


def test_labels_are_never_overwritten(task, refusal):
    assert "would be replaced" in refusal("", "--labels", task.folder / "out/verdicts.csv")


def test_an_endless_file_is_refused(refusal):
    assert "up to 64 MiB" in refusal("", "--labels", "/dev/zero")


@pytest.mark.parametrize(
    ("thresholds", "said"),
    [
        ("", "there are no thresholds"),
        ("kappa >= 0.6", "not valid TOML"),
        ("[criteria.right]\nkappa = 0.6", "as in kappa.min = 0.6"),
        ("[criteria.right]", "criteria.right: a threshold is"),
        ("criteria.right.kappa.min = nan", "a threshold is"),
        ("criteria.right.kappa.min = true", "a threshold is"),
        ("criteria.right.kapa.min = 0.6", "Did you mean 'kappa'?"),
        ("criteria.depth.kappa.min = 0.6", "measure no 'depth'"),
        ("criteria.share.kappa.min = 0.6", "measure no 'kappa'"),
        ('criteria."*".repeats.exact.min = 0.9', "measure no 'repeats'"),
        ("criteria.right.intervals.kappa.min = 0.6", "this is not one number"),
    ],
)
def test_a_threshold_that_names_no_figure_is_refused_beforehand(task, refusal, thresholds, said):
    (accept := task.folder / "accept.toml").write_text(thresholds)
    message = refusal(CLEAN, "--accept", accept)
    assert message.startswith(f"error: {accept}") and said in message
