"""What a view costs, and what concurrent agents save."""

import json
import os

from support.agents import YES, agent_file
from support.task import IMPORTS, write_files

from benchmarks.harness import Row, benchmark

_CHECK = """
import os
rk.command_succeeds("echo x > src/0/0.txt", isolated=os.environ["ISOLATED"] == "1")
"""
_AGENT = """#!/bin/sh
case $1 in
    --version) echo 1.0.0 ;;
    usage) echo {} ;;
    *) sleep 2; cat "$0.json" ;;
esac
"""


@benchmark
def overlay(case):
    case.work({f"src/{n // 100}/{n}.txt": f"value {n}\n" for n in range(20_000)})
    case.tests({"checks.py": IMPORTS + _CHECK})
    case.runs *= 4  # these are short, and their difference is small
    plain, view = case.race(*(["env", f"ISOLATED={n}", *case.launcher()] for n in (0, 1)))
    details = json.loads(case.out.with_name("reward-details.json").read_text())
    (criterion,) = details["reward"]["criteria"]
    assert (criterion["value"], criterion["isolation"]) == (1, "overlayfs"), criterion
    added = (view.seconds - plain.seconds) * 1000
    times = f"{plain.seconds:.3g} s", f"{view.seconds:.3g} s"
    work = "An isolated check on 20,000 files, against our plain one"
    yield Row(work, *times, f"{added:+.0f} ms", "under 50 ms", added < 50)


@benchmark
def agents(case):
    result = json.dumps({"final_output": json.dumps(YES)})
    write_files(case.folder, {"bin/fx": _AGENT, "bin/fx.json": result})
    (case.folder / "bin/fx").chmod(0o755)
    case.env["PATH"] = f"{case.folder}/bin{os.pathsep}{os.environ['PATH']}"
    criteria = [f"criterion {n}" for n in range(6)]
    case.tests({"judge.toml": agent_file("fx", 'mode = "individual"', criteria)})
    serial, together = case.race(*(case.launcher("--max-concurrent-agent", n) for n in (1, 3)))
    assert together.rewards == {"reward": 1}
    work = "6 scripted agent runs of 2 s, 3 at a time, against our 1 at a time"
    yield Row.speedup(work, serial.seconds, together.seconds, 2)
