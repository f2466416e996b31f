"""`python -m pytest_rewardkit`: the launcher."""

import sys

# `python -m` puts the working directory first, and that is usually the workspace.
if not sys.flags.safe_path:
    del sys.path[0]

from pytest_rewardkit.cli import console

console()
