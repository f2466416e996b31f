"""Rules on how the agent worked, read from its trajectory."""

import pytest

# A separate verifier container gets the trajectory only if task.toml declares it:
#     artifacts = ["/app", "/logs/agent/trajectory.json"]
# Without a trajectory these rules score 0. Harbor's oracle agent writes none.


@pytest.fixture
def commands(trajectory):
    """What the agent and its sub-agents ran."""
    return [str(call.arguments) for call in trajectory.tool_calls if call.function_name == "Bash"]
