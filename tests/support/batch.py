"""Saved submissions in a temporary folder, regraded by the real command."""

import csv
import json
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from support.task import BIN, write_files


def trajectory(*tools):
    calls = [{"tool_call_id": tool, "function_name": tool, "arguments": {}} for tool in tools]
    steps = [{"step_id": 1, "source": "agent", "message": "done", "tool_calls": calls}]
    agent = {"name": "scripted", "version": "1"}
    return json.dumps({"schema_version": "ATIF-v1.6", "agent": agent, "steps": steps})


def snapshot(folder):
    """All that a careless grader could change."""
    return {
        path: (status.st_mode, status.st_mtime_ns, path.is_file() and path.read_bytes())
        for path in (folder, *folder.rglob("*"))
        for status in [path.lstat()]
    }


def wait_for(condition):
    """The limit is only there to end a hang."""
    give_up = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < give_up
        time.sleep(0.02)
    return found


@dataclass
class Regraded:
    code: int
    output: str
    folder: Path

    @property
    def lines(self):
        """By submission, each of which must be there once."""
        found = list(map(json.loads, (self.folder / "results.jsonl").read_text().splitlines()))
        by_name = {line["submission"]: line for line in found}
        assert len(by_name) == len(found)
        return by_name

    @property
    def rewards(self):
        """None for a grader error."""
        assert (self.folder / "results.jsonl").exists(), self.output
        return {name: (line["rewards"] or {}).get("reward") for name, line in self.lines.items()}

    @property
    def rows(self):
        with open(self.folder / "results.csv", encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    def log(self, name):
        return (self.folder / "submissions" / name / "test-stdout.txt").read_text()

    def section(self, title):
        """The entries of that part of the summary."""
        found = self.output.partition(title)
        assert found[1], self.output
        return [line.strip() for line in found[2].partition("\n\n")[0].splitlines()[1:]]

    def assert_all_pass(self):
        for name, line in self.lines.items():
            assert line["rewards"] == {"reward": 1}, self.output + self.log(name)
        assert self.code == 0 and self.lines, self.output

    def assert_refused(self, *words):
        assert self.code == 2 and "Traceback" not in self.output, self.output
        for word in words:
            assert word in self.output.partition("error: ")[2], self.output


class Batch:
    def __init__(self, task):
        self.task, self.saved, self.out = task, task.folder / "saved", task.folder / "out"
        self.saved.mkdir()

    def workspaces(self, **files):
        """Each is given by its files, or by the text of its out.txt."""
        for name, own in files.items():
            (self.saved / name).mkdir(exist_ok=True)
            write_files(self.saved / name, {"out.txt": own} if isinstance(own, str) else own)
        return self

    def trial(self, name, files, manifest=(), rewards=None, **record):
        """In Harbor's layout. The manifest has (source, destination, type, status)."""
        keys = ("source", "destination", "type", "status")
        entries = [dict(zip(keys, entry, strict=True)) for entry in manifest]
        record = {"trial_name": name, "task_name": "task", **record}
        record["verifier_result"] = rewards and {"rewards": rewards}
        own = {"result.json": json.dumps(record), "artifacts/manifest.json": json.dumps(entries)}
        write_files(self.saved / name, own | files)
        return self.saved / name

    def command(self, *arguments, submissions=None):
        submissions = sorted(self.saved.iterdir()) if submissions is None else submissions
        words = [BIN / "pytest-rewardkit", "regrade", self.task.tree, *submissions]
        return list(map(str, [*words, "--out", self.out, *arguments]))

    def regrade(self, *arguments, submissions=None):
        done = self.task.run(self.command(*arguments, submissions=submissions))
        return Regraded(done.code, done.output, self.out)

    def start(self, *arguments):
        return subprocess.Popen(
            self.command(*arguments),
            env=self.task.environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def finish(self, process):
        output, _ = process.communicate(timeout=240)
        return Regraded(process.returncode, output, self.out)
