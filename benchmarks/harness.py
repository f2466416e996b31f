"""Time commands in turn, and insist that they publish the same rewards.

A module of benchmarks has functions marked `@benchmark`. Each gets a `Case` and yields `Row`s.
"""

import functools
import json
import os
import statistics
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path

from support.task import REPOSITORY, TOOLS, write_files

from pytest_rewardkit.sandbox.processes import descendants

PEER = TOOLS / "peer/bin"
BENCHMARKS = {}


def benchmark(function):
    BENCHMARKS[f"{function.__module__.rpartition('.')[2]}.{function.__name__}"] = function
    return function


def install(folder, *requirements, bytecode=True):
    """A regular installation on the peer's Python. Gives its bin folder."""
    uv = [TOOLS / "uv/bin/uv", "--quiet"]
    python = (PEER / "python").resolve()
    subprocess.run([*uv, "venv", "--allow-existing", "--python", python, folder], check=True)
    options = ["--reinstall-package=pytest-rewardkit", *["--compile-bytecode"] * bytecode]
    subprocess.run([*uv, "pip", "install", "--python", folder, *options, *requirements], check=True)
    return folder / "bin"


@functools.cache
def ours():
    """The bin folder of this checkout, installed as a user has it."""
    if given := os.environ.get("REWARDKIT_BENCHMARK_BIN"):
        return Path(given)
    return install(TOOLS / "benchmarked", f"{REPOSITORY}[all]")


@dataclass
class Timing:
    seconds: float  # the median
    megabytes: float  # the peak of all its processes together (PSS)
    rewards: dict | None


@dataclass
class Row:
    work: str
    other: str  # the peer, unless `work` says otherwise
    ours: str
    result: str
    goal: str
    met: bool

    @classmethod
    def speedup(cls, work, other, ours, goal):
        """`other` and `ours` are seconds."""
        ratio = other / ours
        times = f"{other:.3g} s", f"{ours:.3g} s"
        return cls(work, *times, f"{ratio:.1f}x", f"{goal:g}x", ratio >= goal)


@dataclass
class Case:
    """A tree and a workspace in an empty folder."""

    folder: Path
    runs: int
    env: dict = field(default_factory=dict)

    def __post_init__(self):
        self.tree, self.workspace = self.folder / "tests", self.folder / "app"
        self.out = self.folder / "logs/reward.json"
        self.tree.mkdir(parents=True)
        self.workspace.mkdir()

    def tests(self, files):
        write_files(self.tree, files)

    def work(self, files):
        write_files(self.workspace, files)

    def peer(self, *arguments, bin=PEER):
        return [bin / "rewardkit", *self._places(), *arguments]

    def launcher(self, *arguments, bin=None):
        return [(bin or ours()) / "pytest-rewardkit", *self._places(), *arguments]

    def pytest(self, *arguments, bin=None):
        places = [f"--reward-out={self.out}", f"--reward-workspace={self.workspace}"]
        return [(bin or ours()) / "pytest", *places, *arguments, self.tree]

    def _places(self):
        return [self.tree, "--workspace", self.workspace, "--output", self.out]

    def race(self, *commands, tolerance=0, compare=True):
        """A Timing for each. The first round is not timed: it warms the disk, and finds memory."""
        first = [self._run(command, watch_memory=True) for command in commands]
        rounds = [[self._run(command) for command in commands] for _ in range(self.runs)]
        for timing in (*first, *(timing for timings in rounds for timing in timings)):
            if compare and not _agree(first[0].rewards, timing.rewards, tolerance):
                log = (self.folder / "log").read_text(errors="replace")[-3000:]
                raise AssertionError(f"{first[0].rewards} against {timing.rewards}\n{log}")
        for timing, timed in zip(first, zip(*rounds, strict=True), strict=True):
            timing.seconds = statistics.median(each.seconds for each in timed)
        return first

    def _run(self, command, watch_memory=False):
        self.out.unlink(missing_ok=True)
        # As in a new container, no run leaves bytecode for the next.
        fixed = {"PYTHONDONTWRITEBYTECODE": "1", "LITELLM_OFFLINE_MODE": "true"}
        with open(self.folder / "log", "ab") as log:
            started, peak = time.perf_counter(), 0
            process = subprocess.Popen(
                list(map(str, command)),
                cwd=self.workspace,
                env={**os.environ, **fixed, **self.env},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
            while watch_memory and process.poll() is None:
                peak = max(peak, sum(map(_megabytes, [process.pid, *descendants(process.pid)])))
                time.sleep(0.005)
            process.wait()
            seconds = time.perf_counter() - started
        return Timing(
            seconds, peak, json.loads(self.out.read_text()) if self.out.exists() else None
        )


def _agree(one, other, tolerance):
    return (
        one
        and other
        and one.keys() == other.keys()
        and all(abs(one[key] - other[key]) <= tolerance for key in one)
    )


def _megabytes(pid):
    try:
        return int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0]) / 1024
    except (OSError, IndexError):  # it has just ended
        return 0
