from typing import Any

from pytest_rewardkit.criteria import *  # noqa: F403

def __getattr__(name: str) -> Any: ...  # the tree's own criteria
