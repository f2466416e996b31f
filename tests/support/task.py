"""A tree and a workspace in a temporary folder, graded by real processes."""

import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

BIN = Path(sys.executable).parent
REPOSITORY = Path(__file__).parents[2]
TOOLS = Path(os.environ.get("REWARDKIT_TEST_TOOLS", REPOSITORY / ".tools")).resolve()
IMPORTS = "import rewardkit as rk\nfrom rewardkit import criterion\n"


def need(available, what):
    """In CI a missing real component is a failure."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
    return available


def tool(path):
    """A component that `.ci/install` provides."""
    found = TOOLS / path
    need(found.exists(), f"{found}; run .ci/install")
    return found


def write_files(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            content if isinstance(content, bytes) else textwrap.dedent(content).encode()
        )


def criteria_in(detail):
    yield from detail.get("criteria", ())
    for component in detail.get("components", ()):
        yield from criteria_in(component["detail"])


@dataclass
class Graded:
    code: int
    output: str
    rewards: dict | None
    details: dict | None
    record: dict | None

    @property
    def reward(self):
        assert self.rewards is not None, self.output
        return self.rewards["reward"]

    @property
    def criteria(self):
        """By name."""
        assert self.details is not None, self.output
        return {
            found["name"]: found
            for detail in self.details.values()
            for found in criteria_in(detail)
        }

    @property
    def values(self):
        return {name: found["value"] for name, found in self.criteria.items()}

    def reason(self, name):
        return self.criteria[name].get("error") or self.criteria[name].get("reasoning", "")

    def assert_grader_error(self, *words):
        assert (self.code, self.rewards) == (2, None), self.output
        assert self.details is not None
        said = "\n".join(self.record["grader_errors"])
        for word in words:
            assert word in said, self.output
            assert word in self.output


class Task:
    def __init__(self, folder):
        self.folder = folder
        self.tree, self.workspace, self.logs = folder / "tests", folder / "app", folder / "logs"
        self.out, self.trajectory = (
            self.logs / "verifier/reward.json",
            self.logs / "agent/trajectory.json",
        )
        self.env = {}
        self.tree.mkdir(parents=True)
        self.workspace.mkdir()

    def tests(self, files):
        write_files(self.tree, files)
        return self

    def checks(self, source, name="checks.py"):
        """A check file, with `rk` and `criterion` imported."""
        return self.tests({name: IMPORTS + textwrap.dedent(source)})

    def work(self, files):
        write_files(self.workspace, files)
        return self

    def pytest_command(self, *arguments, paths=None):
        places = [f"--reward-workspace={self.workspace}", f"--reward-trajectory={self.trajectory}"]
        paths = [self.tree] if paths is None else [f"{self.tree}/{path}" for path in paths]
        return [BIN / "pytest", f"--reward-out={self.out}", *places, *arguments, *paths]

    def launcher_command(self, *arguments):
        places = ["--workspace", self.workspace, "--trajectory", self.trajectory]
        return [BIN / "pytest-rewardkit", self.tree, "--output", self.out, *places, *arguments]

    def pytest(self, *arguments, paths=None):
        return self.run(self.pytest_command(*arguments, paths=paths))

    def launch(self, *arguments):
        return self.run(self.launcher_command(*arguments))

    def environment(self):
        merged = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", **self.env}
        return {name: str(value) for name, value in merged.items() if value is not None}

    def run(self, command, cwd=None, **options):
        """As Harbor does: from the workspace. The time limit is only there to end a hang."""
        done = subprocess.run(
            list(map(str, command)),
            cwd=cwd or (self.workspace if self.workspace.exists() else self.folder),
            env=self.environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=240,
            **options,
        )
        return self.result(done.returncode, done.stdout.decode(errors="replace"))

    def result(self, code, output):
        files = (
            self.out,
            self.out.with_name("reward-details.json"),
            self.out.with_name("reward-run.json"),
        )
        return Graded(
            code,
            output,
            *(json.loads(file.read_text()) if file.is_file() else None for file in files),
        )
