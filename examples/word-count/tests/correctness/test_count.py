import runpy

import pytest


@pytest.fixture
def count(workspace):
    return runpy.run_path(workspace / "wordcount.py")["count"]


def test_counts_words(count):
    assert count("a b a") == {"a": 2, "b": 1}


def test_ignores_case(count):
    assert count("Go go") == {"go": 2}


@pytest.mark.reward(weight=2)
def test_ignores_punctuation(count):
    assert count("yes, yes") == {"yes": 2}
