"""Plain tests, worth 1 if all pass and otherwise 0. It replaces the exit-code script."""

import pytest


@pytest.fixture
def answer(workspace):
    # If the file is missing, each test that uses this fixture fails.
    return (workspace / "answer.txt").read_text().strip()
