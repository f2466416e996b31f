import pytest

EXPECTED = {"France": "Paris", "Japan": "Tokyo", "Kenya": "Nairobi", "Peru": "Lima"}


@pytest.mark.reward(weight=3)
def test_share_that_is_right(capitals, score):
    wrong = [country for country in EXPECTED if capitals.get(country) != EXPECTED[country]]
    score(1 - len(wrong) / len(EXPECTED), reasoning=f"wrong or missing: {wrong}")


def test_nothing_else_is_listed(capitals):
    assert capitals.keys() <= EXPECTED.keys()
