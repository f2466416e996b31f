"""Weights and partial scores, from built-in checks and from plain tests."""

import json

import pytest


@pytest.fixture
def capitals(workspace):
    return json.loads((workspace / "capitals.json").read_text())
