from typing import Any

from pytest_rewardkit import *  # noqa: F403
from pytest_rewardkit import criteria as criteria

def __getattr__(name: str) -> Any: ...  # the tree's own criteria
