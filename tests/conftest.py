import os

import pytest
from support.models import Model
from support.task import Task

from pytest_rewardkit.judges import credentials

# No test may reach a real provider, whatever the developer's shell holds.
for name in list(os.environ):
    if name in credentials.variables(["bedrock"]) or name.startswith(
        (
            "REWARDKIT_JUDGE",
            "REWARDKIT_MODEL",
            "REWARDKIT_REASONING",
            "ANTHROPIC_",
            "OPENAI_",
            "CLAUDE",
        )
    ):
        del os.environ[name]
os.environ["LITELLM_OFFLINE_MODE"] = "true"


@pytest.fixture
def task(tmp_path):
    return Task(tmp_path)


@pytest.fixture
def model(task):
    """A scripted model, which `task`'s judges are pointed to."""
    with Model() as server:
        task.env |= server.env
        yield server
