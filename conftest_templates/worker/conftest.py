"""Hidden tests. The submission runs in a Worker, where it cannot read them or write the reward."""

import functools

import pytest


@pytest.fixture
def add(worker):
    # `add` in the workspace's calculator.py. Arguments and the result travel as JSON.
    return functools.partial(worker.call, "calculator:add", timeout_sec=10)
