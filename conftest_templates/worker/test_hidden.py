import pytest


@pytest.mark.parametrize(("a", "b", "total"), [(1, 2, 3), (-4, 4, 0)])
def test_adds(add, a, b, total):
    assert add(a, b) == total


def test_runs_as_a_command(worker, workspace):
    # The command starts in an empty directory, with copies of `files`.
    done = worker.run("python3 calculator.py 20 22", files=[workspace / "calculator.py"])
    assert done.stdout.strip() == b"42", done.stderr
