"""Our statistics against scikit-learn's and numpy's."""

import random
from collections import Counter

import numpy
import pytest
from sklearn import metrics

from pytest_rewardkit.report import agreement


def ratings(seed, count=None):
    """Labels, and verdicts that follow them loosely. Some points of the scale stay unused."""
    chance = random.Random(seed)
    points = list(range(seed % 2, seed % 2 + chance.randint(2, 10)))
    used = chance.sample(points, chance.randint(2, len(points)))
    labels = [*used, *chance.choices(used, k=count or chance.randint(0, 60))]
    care = chance.uniform(0, 0.8)
    verdicts = [label if chance.random() < care else chance.choice(used) for label in labels]
    return points, labels, verdicts, Counter(zip(labels, verdicts, strict=True))


def alone(tally):
    """Each pair as a cluster of its own."""
    return [[pair] for pair in tally.elements()]


@pytest.mark.parametrize("seed", range(40))
def test_statistics_are_those_of_scikit_learn(seed):
    points, labels, verdicts, tally = ratings(seed)
    matrix = metrics.confusion_matrix(labels, verdicts, labels=points)
    assert agreement.confusion(tally, points) == matrix.tolist()
    expected = {
        agreement.kappa: metrics.cohen_kappa_score(labels, verdicts),
        agreement.weighted_kappa: metrics.cohen_kappa_score(
            labels, verdicts, labels=points, weights="quadratic"
        ),
        agreement.exact: metrics.accuracy_score(labels, verdicts),
        agreement.mean_error: metrics.mean_absolute_error(labels, verdicts),
        agreement.within_one: sum(matrix.trace(offset) for offset in (-1, 0, 1)) / len(labels),
        agreement.drift: numpy.mean(verdicts) - numpy.mean(labels),
    }
    for statistic, value in expected.items():
        assert statistic(tally) == pytest.approx(value, abs=1e-12), statistic.__name__


@pytest.mark.parametrize("count", [1, 2, 7, 100])
def test_quantiles_are_those_of_numpy(count):
    values = sorted(numpy.random.default_rng(count).random(count))
    for share in (0, 0.025, 0.5, 0.9, 1):
        assert agreement.quantile(values, share) == pytest.approx(numpy.quantile(values, share))


def test_an_interval_is_that_of_an_independent_bootstrap():
    _, labels, verdicts, tally = ratings(4, count=300)
    labels, verdicts = numpy.array(labels), numpy.array(verdicts)
    draws = numpy.random.default_rng(1).integers(len(labels), size=(4000, len(labels)))
    expected = numpy.quantile((labels[draws] == verdicts[draws]).mean(axis=1), [0.025, 0.975])
    found = agreement.intervals(alone(tally), {"exact": agreement.exact})
    assert found["exact"] == pytest.approx(expected, abs=0.007)
    backwards = Counter(dict(reversed(tally.items())))
    assert agreement.intervals(alone(backwards), {"exact": agreement.exact}) == found


def test_pairs_of_one_cluster_do_not_narrow_an_interval():
    *_, tally = ratings(4, count=30)
    statistics = {"kappa": agreement.kappa}
    single = agreement.intervals(alone(tally), statistics)["kappa"]
    tenfold = agreement.intervals([each * 10 for each in alone(tally)], statistics)["kappa"]
    assert tenfold == pytest.approx(single)
    low, high = agreement.intervals(alone(tally) * 10, statistics)["kappa"]
    assert single[0] < low < high < single[1]


@pytest.mark.parametrize("seed", range(5))
def test_error_rates_are_those_of_scikit_learn(seed):
    chance = random.Random(seed)
    labels, verdicts = ([0, 1, *chance.choices((0, 1), k=20)] for _ in range(2))
    shares = metrics.confusion_matrix(labels, verdicts, normalize="true")
    tally = Counter(zip(labels, verdicts, strict=True))
    assert agreement.false_positive_rate(tally) == pytest.approx(shares[0, 1])
    assert agreement.false_negative_rate(tally) == pytest.approx(shares[1, 0])
    assert agreement.false_positive_rate(Counter({(1, 0): 3})) is None


def test_a_histogram_is_that_of_numpy():
    values = [0, 0.25, 0.5, 2, *numpy.random.default_rng(0).random(50) * 2]
    assert agreement.histogram(values, 0, 2, 8) == numpy.histogram(values, 8, (0, 2))[0].tolist()


def test_kappa_is_undefined_where_only_one_answer_occurs():
    same = Counter({(1, 1): 9})
    assert agreement.exact(same) == 1
    assert agreement.kappa(same) is agreement.weighted_kappa(same) is None
    assert agreement.intervals(alone(same), {"kappa": agreement.kappa}) == {"kappa": None}


def test_a_judge_that_always_says_yes_has_a_kappa_of_zero():
    assert agreement.kappa(Counter({(1, 1): 9, (0, 1): 1})) == 0


def test_nothing_is_known_without_pairs_and_no_interval_from_one():
    assert agreement.exact(Counter()) is agreement.kappa(Counter()) is None
    assert agreement.intervals([[(1, 0)]], {"exact": agreement.exact}) == {"exact": None}
