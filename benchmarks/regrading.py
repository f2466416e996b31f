"""Many saved submissions under one tree of ten checks."""

import json
import os
import shutil
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from support.task import write_files

from benchmarks.checks import TEN_CHECKS, THEIR_WORKSPACE
from benchmarks.harness import PEER, Row, _megabytes, benchmark, ours
from pytest_rewardkit.sandbox.processes import descendants

CORES = len(os.sched_getaffinity(0))
ENVIRONMENT = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1", "LITELLM_OFFLINE_MODE": "true"}
PEER_LOOP = """
import json, sys
from rewardkit.runner import run

tree, out, *folders = sys.argv[1:]
print(json.dumps([run(tree, workspace=folder, output=out) for folder in folders]))
"""


def _save(case, count):
    """Each lacks another choice of the files."""
    case.tests(TEN_CHECKS)
    folders = [case.folder / f"saved/{number:04}" for number in range(count)]
    optional = [name for name in THEIR_WORKSPACE if name != "report.md"]
    for number, folder in enumerate(folders):
        lacking = [name for bit, name in enumerate(optional) if number >> bit & 1]
        write_files(folder, {k: v for k, v in THEIR_WORKSPACE.items() if k not in lacking})
    return folders


def _output(command):
    command = list(map(str, command))
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-1500:] + done.stderr[-1500:]
    return done.stdout


def _command(case, folders, cores):
    shutil.rmtree(out := case.folder / "out", ignore_errors=True)
    options = ["--out", out, "-n", str(cores)]
    return [ours() / "pytest-rewardkit", "regrade", case.tree, *folders, *options]


def _regraded(case):
    lines = map(json.loads, (case.folder / "out/results.jsonl").read_text().splitlines())
    return [line["rewards"] for line in sorted(lines, key=lambda line: line["submission"])]


def _regrade(case, folders, cores):
    command, started = _command(case, folders, cores), time.perf_counter()
    _output(command)
    return time.perf_counter() - started, _regraded(case)


def _peer_commands(case, folders, cores):
    def grade(folder):
        out = case.folder / "peer" / folder.name / "reward.json"
        _output([PEER / "rewardkit", case.tree, "--workspace", folder, "--output", out])
        return json.loads(out.read_text())

    started = time.perf_counter()
    with ThreadPoolExecutor(cores) as pool:
        rewards = list(pool.map(grade, folders))
    return time.perf_counter() - started, rewards


def _peer_loop(case, folders):
    started = time.perf_counter()
    output = _output([PEER / "python", "-P", "-c", PEER_LOOP, case.tree, case.out, *folders])
    return time.perf_counter() - started, json.loads(output.splitlines()[-1])


@benchmark
def two_hundred(case):
    folders = _save(case, 200)
    expected = _peer_loop(case, folders)[1]
    assert len({json.dumps(rewards) for rewards in expected}) > 3

    def each(grade, *arguments):
        """The median of the seconds for each submission."""
        runs = [grade(case, *arguments) for _ in range(case.runs)]
        for _, rewards in runs:
            assert rewards == expected[: len(arguments[0])]
        return statistics.median(seconds / len(rewards) for seconds, rewards in runs)

    own = {cores: each(_regrade, folders, cores) for cores in sorted({1, CORES})}
    for cores, seconds in own.items():
        # The peer's command starts anew each time, so a sample costs the same for each as all do.
        sample = folders[: 4 * cores]
        work = f"Regrading 200, each, {cores} at a time (the peer's command: {len(sample)} of them)"
        yield Row.speedup(work, each(_peer_commands, sample, cores), seconds, 25)
    loop = each(_peer_loop, folders)
    work = "Regrading 200, each, against a loop over the peer's `run()`, which shares state"
    yield Row(work, f"{loop:.3g} s", f"{own[1]:.3g} s", f"{loop / own[1]:.2f}x", "none", True)


@benchmark
def memory(case):
    folders, peaks = _save(case, 2000), []
    for count in (200, 2000):
        command, samples = _command(case, folders[:count], CORES), []
        with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                samples.append(sum(map(_megabytes, [process.pid, *descendants(process.pid)])))
                time.sleep(0.1)
        rewards = _regraded(case)
        assert process.returncode == 0 and rewards == rewards[:8] * (count // 8)
        peaks.append(max(samples))
    few, many = peaks
    work, sizes = "Regrading, memory at 200 and at 2,000", f"{few:.0f} MB and {many:.0f} MB"
    yield Row(work, "", sizes, f"{many / few:.2f} of it", "flat, 1.2", many / few <= 1.2)
