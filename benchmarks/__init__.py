"""Whole processes, side by side with harbor-rewardkit. Run `python -m benchmarks`."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))  # for the scripted model, in `support`
