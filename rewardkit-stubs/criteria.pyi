from pytest_rewardkit.criteria import *  # noqa: F403
