from pytest_rewardkit import *  # noqa: F403
from pytest_rewardkit import criteria as criteria
