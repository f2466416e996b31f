"""Trees of checks, with no judge."""

import json
import random
import string

from support.task import IMPORTS, REPOSITORY

from benchmarks.harness import Row, benchmark, install, ours

TEN_CHECKS = {
    "structure/files.py": IMPORTS
    + """
rk.file_exists("report.md")
rk.file_not_exists("scratch.tmp")
rk.file_contains("report.md", "Summary")
rk.file_contains_regex("report.md", r"\\d+ rows")
rk.file_matches("answer.txt", "42")
""",
    "results/values.py": IMPORTS
    + """
rk.json_key_equals("stats.json", "rows", 3)
rk.json_path_equals("stats.json", "columns.1", "price")
rk.csv_cell_equals("items.csv", 0, "name", "pear")
rk.command_output_contains("wc -l items.csv", "4")

@criterion
def is_brief(workspace):
    return len((workspace / "report.md").read_text().split()) < 100
""",
}
THEIR_WORKSPACE = {
    "report.md": "# Summary\n\nWe read 3 rows.\n",
    "answer.txt": "42\n",
    "stats.json": '{"rows": 3, "columns": ["name", "price"]}',
    "items.csv": "name,price\napple,1\npear,2\nplum,3\n",
}
NINE_TESTS = "import json\nfrom pathlib import Path\n" + "".join(
    f"\ndef test_{n}():\n    assert json.loads(Path('stats.json').read_text())['rows'] < {n + 4}\n"
    for n in range(9)
)


@benchmark
def ten(case):
    case.tests(TEN_CHECKS)
    case.work(THEIR_WORKSPACE)
    call = f"run({str(case.tree)!r}, workspace={str(case.workspace)!r}, output={str(case.out)!r})"
    api = [ours() / "python", "-c", f"from rewardkit import run; {call}"]
    peer, *timings = case.race(case.peer(), case.pytest(), case.launcher(), api)
    for way, timing in zip(("pytest", "the launcher", "`run()`"), timings, strict=True):
        yield Row.speedup(f"10 checks, through {way}", peer.seconds, timing.seconds, 6)
    most = max(timing.megabytes for timing in timings)
    sizes, ratio = (f"{peer.megabytes:.0f} MB", f"{most:.0f} MB"), peer.megabytes / most
    yield Row("10 checks, memory, worst of the three", *sizes, f"{ratio:.1f}x", "3x", ratio >= 3)


@benchmark
def ten_without_bytecode(case):
    case.tests(TEN_CHECKS)
    case.work(THEIR_WORKSPACE)
    theirs = install(case.folder / "peer", "harbor-rewardkit==0.2.3", bytecode=False)
    own = install(case.folder / "ours", REPOSITORY, bytecode=False)
    peer, *timings = case.race(case.peer(bin=theirs), case.pytest(bin=own), case.launcher(bin=own))
    for way, timing in zip(("pytest", "the launcher"), timings, strict=True):
        yield Row.speedup(f"10 checks, no bytecode, {way}", peer.seconds, timing.seconds, 6)


@benchmark
def many(case):
    case.work({f"out/{n}.txt": f"value {n}\n" for n in range(100)})
    for count, goal in ((1000, 3), (10_000, 1)):
        calls = (
            f"rk.file_contains('out/{n % 100}.txt', 'value {n % 100 + n % 2}', name='c{n}')\n"
            for n in range(count)
        )
        case.tests({"checks.py": IMPORTS + "".join(calls)})
        peer, *timings = case.race(case.peer(), case.pytest(), case.launcher())
        for way, timing in zip(("pytest", "the launcher"), timings, strict=True):
            work = f"{count:,} checks, half failing, {way}"
            yield Row.speedup(work, peer.seconds, timing.seconds, goal)


@benchmark
def commands(case):
    calls = "".join(f"rk.command_succeeds('sleep 1; : {n}')\n" for n in range(8))
    case.tests({"checks.py": IMPORTS + calls})
    peer, own = case.race(case.peer(), case.launcher("-n", "8"))
    yield Row.speedup("8 commands of 1 s, `-n 8`", peer.seconds, own.seconds, 1)


@benchmark
def diff_ratio(case):
    chance = random.Random(1)
    words = [
        "".join(chance.choices(string.ascii_lowercase, k=chance.randint(2, 9))) for _ in range(3000)
    ]
    expected = " ".join(chance.choices(words, k=46_000))[:300_000]
    found = list(expected)
    for place in chance.sample(range(len(found)), len(found) // 100):
        found[place] = chance.choice(string.ascii_uppercase)
    case.work({"out.txt": "".join(found)})
    case.tests({"checks.py": f"{IMPORTS}rk.diff_ratio('out.txt', {expected!r})"})
    # difflib's junk heuristic makes the peer's value wrong here, so ours is held to the truth.
    peer, own = case.race(case.peer(), case.launcher(), compare=False)
    assert abs(own.rewards["reward"] - 0.99) < 0.005, own.rewards
    scores = f"scores {peer.rewards['reward']:.2f} and {own.rewards['reward']:.2f}"
    yield Row.speedup(f"`diff_ratio`, 300 KB, 1% changed ({scores})", peer.seconds, own.seconds, 10)


@benchmark
def large_json(case):
    records = [
        {"id": n, "name": f"item {n}", "tags": ["a", "b"], "price": n / 4} for n in range(262_000)
    ]
    case.work({"data.json": json.dumps({"records": records})})
    calls = (
        f"rk.json_path_equals('data.json', 'records.{n * 5000}.id', {n * 5000})\n"
        for n in range(50)
    )
    case.tests({"checks.py": IMPORTS + "".join(calls)})
    peer, own = case.race(case.peer(), case.launcher())
    yield Row.speedup("50 checks on one 20 MB JSON file", peer.seconds, own.seconds, 5)


@benchmark
def large_workbook(case):
    import openpyxl

    book = openpyxl.Workbook()
    for row in range(5000):
        book.active.append([f"item {row}", *range(row, row + 9)])
    book.save(case.workspace / "data.xlsx")
    calls = (f"rk.xlsx_cell_equals('data.xlsx', 'B{n * 100 + 1}', {n * 100})\n" for n in range(50))
    case.tests({"checks.py": IMPORTS + "".join(calls)})
    peer, own = case.race(case.peer(), case.launcher())
    yield Row.speedup("50 cells of a workbook of 50,000", peer.seconds, own.seconds, 5)


@benchmark
def plain_pytest(case):
    case.tests({"test_outputs.py": NINE_TESTS})
    case.work(THEIR_WORKSPACE)
    case.runs *= 4  # these are short, and their difference is small
    alone = install(case.folder / "bare", "pytest")
    bare = [ours() / "pytest", "-p", "no:rewardkit", case.tree], [alone / "pytest", case.tree]
    ways = {
        "pytest": case.pytest(),
        "`pytest -p rewardkit`": case.pytest("-p", "rewardkit"),
        "the launcher": case.launcher(),
    }
    beside, lone, *graded = case.race(*bare, *ways.values(), compare=False)
    for name, other in (("in our environment", beside), ("installed alone", lone)):
        for way, timing in zip(ways, graded, strict=True):
            assert timing.rewards == {"reward": 1}
            ratio = timing.seconds / other.seconds
            times = f"{other.seconds:.3g} s", f"{timing.seconds:.3g} s"
            work = f"9 plain tests through {way}, against bare pytest {name}"
            yield Row(work, *times, f"{ratio:.2f} of its time", "1.4", ratio <= 1.4)


@benchmark
def unrelated_project(case):
    case.tests({"test_outputs.py": NINE_TESTS})
    case.work(THEIR_WORKSPACE)
    case.runs *= 20
    # Without the other plugins, whose start-up varies by more than all of ours takes.
    others = [f"-pno:{name}" for name in ("anyio", "asyncio", "huggingface_hub", "xdist")]
    command = [ours() / "pytest", *others, case.tree]
    absent, inert = case.race([*command, "-pno:rewardkit"], command, compare=False)
    added = (inert.seconds - absent.seconds) * 1000
    times = f"{absent.seconds:.3g} s", f"{inert.seconds:.3g} s"
    work = "An unrelated project, against `-p no:rewardkit`"
    yield Row(work, *times, f"{added:+.0f} ms", "under 10 ms", added < 10)
