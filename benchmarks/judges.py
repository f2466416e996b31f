"""Trees with an LLM judge, against a scripted model on loopback."""

import contextlib
import json
import os
import time

from support import documents
from support.models import Model
from support.panels import ANTHROPIC, judge_file
from support.task import IMPORTS

from benchmarks.harness import Row, benchmark

REPLY_SECONDS = 0.5
THREE_SECONDS_OF_CPU = """
import time

@criterion
def is_slow(workspace):
    until = time.thread_time() + 3
    while time.thread_time() < until:
        pass
    return True
"""


@contextlib.contextmanager
def model_for(case, seconds=REPLY_SECONDS):
    def script(request):
        time.sleep(seconds)
        return request.verdict()

    with Model(script) as model:
        case.env |= model.env
        yield model


def rubric(case, count, files=("report.md",), **keys):
    """The paths are absolute, as the peer needs them."""
    criteria = (f"Point {number} of the report is sound" for number in range(count))
    paths = [str(case.workspace / file) for file in files]
    case.tests({"quality.toml": judge_file(*criteria, judge=ANTHROPIC, files=paths, **keys)})


@benchmark
def one_judge(case):
    rubric(case, 3)
    case.work({"report.md": documents.prose(3000)})
    cache = f"--cache={case.folder / 'cache'}"
    with model_for(case):
        peer, cached, live, through_pytest = case.race(
            case.peer(), case.launcher(cache), case.launcher(), case.pytest()
        )
    yield Row.speedup("A judged tree with cached verdicts", peer.seconds, cached.seconds, 6)
    for way, timing in (("the launcher", live), ("pytest", through_pytest)):
        yield Row.speedup(f"One live judge (0.5 s a reply), {way}", peer.seconds, timing.seconds, 1)


@benchmark
def beside_checks(case):
    rubric(case, 3)
    case.work({"report.md": documents.prose(3000)})
    case.tests({"checks.py": IMPORTS + THREE_SECONDS_OF_CPU})
    with model_for(case):
        peer, own = case.race(case.peer(), case.launcher())
    work = "3 s of CPU-bound checks beside a live judge"
    yield Row.speedup(work, peer.seconds, own.seconds, 1.4)


@benchmark
def pdf_and_trajectory(case):
    trajectory = case.folder / "agent/trajectory.json"
    trajectory.parent.mkdir()
    trajectory.write_text(documents.long_run(5))
    case.work({"report.pdf": documents.pdf(*(documents.prose(3500, page) for page in range(10)))})
    rubric(case, 20, ["report.pdf"], mode="individual", **{"atif-trajectory": str(trajectory)})
    with model_for(case):
        peer, own = case.race(case.peer(), case.launcher())
    work = "20 individual criteria over a PDF of 10 pages and a 5 MB trajectory"
    yield Row.speedup(work, peer.seconds, own.seconds, 2)


@benchmark
def shared_prefix(case):
    rubric(case, 20, mode="individual")
    case.work({"report.md": documents.prose(45_000)})
    case.runs, shares = 1, []
    for command in (case.peer(), case.launcher()):
        with model_for(case) as model:
            case.race(command)
        shares.append(_share_sent_before(model.requests[-20:]))
    work = "20 individual criteria over 45 KB: input that a provider's cache holds"
    shown = [f"{share:.0%}" for share in shares]
    yield Row(work, *shown, shown[1], "90%", shares[1] >= 0.9)


def _share_sent_before(requests):
    """Only a request that has been answered has filled the cache."""
    inputs = [(one.time, json.dumps(one.schema) + one.text) for one in requests]
    shared = 0
    for sent, text in inputs:
        earlier = (other for then, other in inputs if then + REPLY_SECONDS <= sent)
        prefixes = (os.path.commonprefix([text, other]) for other in earlier)  # noqa: RUF071
        shared += max(map(len, prefixes), default=0)
    return shared / sum(len(text) for _, text in inputs)


@benchmark
def many_criteria(case):
    case.work({"report.md": documents.prose(3000)})
    for mode in ("batched", "individual"):
        timings = []
        for count in (100, 1000):
            rubric(case, count, mode=mode)
            with model_for(case, seconds=0):
                timings += case.race(case.launcher())
        yield _growth(f"1,000 criteria against 100, {mode}", *timings)


@benchmark
def long_trajectory(case):
    trajectory, timings = case.folder / "agent/trajectory.json", []
    trajectory.parent.mkdir()
    rubric(case, 3, [], **{"atif-trajectory": str(trajectory)})
    for megabytes in (5, 50):
        trajectory.write_text(documents.long_run(megabytes))
        with model_for(case, seconds=0):
            timings += case.race(case.launcher())
    yield _growth("A 50 MB trajectory against one of 5 MB", *timings)


def _growth(work, small, large):
    """Both are ours, and the large one has ten times the input."""
    assert small.rewards == large.rewards == {"reward": 1}
    slower, larger = large.seconds / small.seconds, large.megabytes / small.megabytes
    sizes = (f"{one.seconds:.3g} s, {one.megabytes:.0f} MB" for one in (small, large))
    result = f"{slower:.1f}x the time, {larger:.1f}x the memory"
    return Row(f"{work} (both ours)", *sizes, result, "at most 10x", max(slower, larger) <= 10)
