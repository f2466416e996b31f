"""Print the table of docs/performance.md. Run `.ci/install` first."""

import argparse
import importlib
import pkgutil
import tempfile
from pathlib import Path

import benchmarks
from benchmarks.harness import BENCHMARKS, Case

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", help="run only those whose name holds one of these")
parser.add_argument("--runs", type=int, default=5, help="timed runs of each command (default: 5)")
given = parser.parse_args()

for module in pkgutil.iter_modules(benchmarks.__path__):
    if module.name != "__main__":
        importlib.import_module(f"benchmarks.{module.name}")

print("| Work | harbor-rewardkit | Ours | Result | Goal |\n|---|---|---|---|---|")
for name, measure in BENCHMARKS.items():
    if not given.names or any(part in name for part in given.names):
        with tempfile.TemporaryDirectory(prefix="benchmark-") as folder:
            for row in measure(Case(Path(folder), given.runs)):
                goal = row.goal if row.met else f"{row.goal}, **missed**"
                cells = row.work, row.other, row.ours, row.result, goal
                print(f"| {' | '.join(cells)} |", flush=True)
