import rewardkit as rk

rk.trajectory_tool_not_used("WebSearch")
rk.trajectory_turn_count(30)


def test_ran_the_tests(commands):
    assert any("pytest" in command for command in commands)
