"""Saved submissions and their labels, calibrated by the real command."""

import csv
import json
import re
from dataclasses import dataclass
from pathlib import Path

from support.task import BIN, write_files


def answers_in(request):
    """What a submission's text tells the scripted judge to say: `name=value` for each criterion."""
    said = dict(re.findall(r"\b(\w+)=([\w.]+)", request.text))
    return {name: json.loads(word) if word[0].isdigit() else word for name, word in said.items()}


def obedient(request):
    said = answers_in(request)
    return request.verdict(lambda key, schema: said[key or "only"])


@dataclass
class Calibrated:
    code: int
    output: str
    folder: Path

    @property
    def document(self):
        assert (self.folder / "calibration.json").exists(), self.output
        return json.loads((self.folder / "calibration.json").read_text())

    @property
    def criteria(self):
        return self.document["criteria"]

    @property
    def rows(self):
        with open(self.folder / "verdicts.csv", encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    @property
    def missed(self):
        thresholds = self.document["acceptance"]["thresholds"]
        return {line["figure"]: line["value"] for line in thresholds if not line["met"]}


def calibrate(task, submissions, labels, *arguments, accept=None):
    """A submission is its files, or the text of its out.txt. A label is a row's cells."""
    saved, out = task.folder / "saved", task.folder / "calibration"
    for name, own in submissions.items():
        (saved / name).mkdir(parents=True, exist_ok=True)
        write_files(saved / name, {"out.txt": own} if isinstance(own, str) else own)
    with open(file := task.folder / "labels.csv", "w", encoding="utf-8", newline="") as text:
        header = ["submission", "criterion", "label", "rater", "group", "split"]
        csv.writer(text).writerows([header, *labels])
    if accept:
        write_files(task.folder, {"accept.toml": accept})
        arguments = (*arguments, "--accept", task.folder / "accept.toml")
    given = [task.tree, *(saved / name for name in submissions), "--labels", file, "--out", out]
    done = task.run([BIN / "pytest-rewardkit", "calibrate", *given, *arguments])
    assert "Traceback" not in done.output, done.output
    return Calibrated(done.code, done.output, out)


def report(task, folder, *arguments):
    return task.run([BIN / "pytest-rewardkit", "report", folder, *arguments])
