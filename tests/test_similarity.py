"""`diff_ratio` on texts of several kinds and sizes."""

import difflib
import random
import string

import pytest

from pytest_rewardkit.criteria.similarity import ratio


def numbers(chance, size):
    return " ".join(str(chance.randrange(1000)) for _ in range(size))[:size]


def prose(chance, size):
    vocabulary = (difflib.__doc__ + random.__doc__ + difflib.SequenceMatcher.__doc__).split()
    return " ".join(chance.choices(vocabulary, k=size))[:size]


def bases(chance, size):
    return "".join(chance.choices("ACGT", k=size))


def chinese(chance, size):
    return "".join(chr(0x4E00 + int(chance.paretovariate(0.5)) % 3000) for _ in range(size))


KINDS = pytest.mark.parametrize("kind", [numbers, prose, bases, chinese])
SIZES = pytest.mark.parametrize("size", [200, 1166, 30_000])


@KINDS
@SIZES
def test_nearly_equal_texts_score_near_1(kind, size):
    text = kind(chance := random.Random(size), size)
    assert ratio("x" + text, text) > 0.99
    changed = list(text)
    for place in chance.sample(range(size), size // 100):
        changed[place] = "#"
    assert 0.93 < ratio("".join(changed), text) <= 0.9915
    assert ratio(text[: size // 2], text) == pytest.approx(2 / 3, abs=0.04)


@KINDS
@SIZES
def test_unrelated_texts_score_low(kind, size):
    chance = random.Random(size)
    assert ratio(kind(chance, size), kind(chance, size)) < 0.25


def test_short_texts_get_difflibs_ratio():
    chance = random.Random(0)
    for _ in range(200):
        one, other = (prose(chance, chance.randrange(199)) for _ in range(2))
        assert ratio(one, other) == difflib.SequenceMatcher(None, one, other).ratio()


def test_the_ratio_stays_between_0_and_1_and_is_1_only_for_equal_texts():
    chance = random.Random(0)
    for _ in range(100):
        alphabet = string.ascii_lowercase[: chance.choice([1, 2, 26])]
        one = "".join(chance.choices(alphabet, k=chance.randrange(200, 3000)))
        other = one[: chance.randrange(len(one))] + one[chance.randrange(len(one)) :]
        assert 0 <= ratio(other, one) <= 1
        assert (ratio(other, one) == 1) == (one == other)
